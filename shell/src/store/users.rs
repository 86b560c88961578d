//! `mapfold user`, `grant` and `revoke`. Tokens and passwords are hashed here, before they are sent.

use std::io::{self, IsTerminal, Write};

use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use mapfold_storage::names::{AccountChange, Command as Change, Grant, Object, Right, Secret, User};
use mapfold_storage::{Store, StorePath, fresh_token};

use super::Result;

#[derive(Subcommand)]
pub enum Command {
    /// Add a user, and print the user's token unless a password is given
    Add {
        name: String,
        /// May read and change everything, and manage users and the cluster
        #[arg(long)]
        admin: bool,
        #[command(flatten)]
        secret: NewSecret,
    },
    /// Give a user a new token or password in place of the old one. Users may reset their own
    Reset {
        name: String,
        #[command(flatten)]
        secret: NewSecret,
    },
    /// Make a user an administrator
    Promote { name: String },
    /// Make an administrator an ordinary user
    Demote { name: String },
    /// Remove a user, and what was granted to the user. Files and tables stay
    Remove { name: String },
    /// List the users
    List,
    /// List the grants that you have, and those on what you own
    Grants,
}

#[derive(Args)]
pub struct NewSecret {
    /// Take a password from standard input, or ask for it on a terminal
    #[arg(long)]
    password_stdin: bool,
}

#[derive(Args)]
#[command(group(ArgGroup::new("object").required(true)))]
pub struct Rights {
    right: Level,
    /// A user's name, or public for everyone
    user: String,
    /// A table or view
    #[arg(long, group = "object", value_name = "NAME")]
    table: Option<String>,
    /// A file, or a directory with all that is under it
    #[arg(long, group = "object")]
    path: Option<StorePath>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Level {
    Read,
    /// Includes read
    Write,
}

pub fn run(command: Command, store: &Store) -> Result {
    let change = |change| store.run(Change::Account(change));
    let mut out = io::stdout().lock();
    match command {
        Command::Add { name, admin: is_admin, secret } => {
            secret.set(|secret| change(AccountChange::Add(User { name, is_admin }, secret)))?
        }
        Command::Reset { name, secret } => secret.set(|secret| change(AccountChange::SetSecret { name, secret }))?,
        Command::Promote { name } => change(AccountChange::SetAdmin { name, is_admin: true })?,
        Command::Demote { name } => change(AccountChange::SetAdmin { name, is_admin: false })?,
        Command::Remove { name } => change(AccountChange::Remove { name })?,
        Command::List => {
            for User { name, is_admin } in store.users()? {
                writeln!(out, "{:5}  {name}", if is_admin { "admin" } else { "user" })?;
            }
        }
        Command::Grants => {
            for Grant { on, to, right } in store.grants()? {
                let (kind, name) = match on {
                    Object::Table(name) => ("table", name),
                    Object::Path(path) => ("path", path.to_string()),
                };
                writeln!(out, "{:5}  {to:16}  {kind:5}  {name}", if right == Right::Read { "read" } else { "write" })?;
            }
        }
    }
    Ok(())
}

impl NewSecret {
    /// A token is printed only once it works.
    fn set(&self, store: impl FnOnce(Secret) -> mapfold_storage::Result<()>) -> Result {
        if self.password_stdin {
            return Ok(store(Secret::password(&read_password()?)?)?);
        }
        let token = fresh_token();
        store(Secret::token(&token))?;
        Ok(writeln!(io::stdout(), "{token}")?)
    }
}

fn read_password() -> io::Result<String> {
    if !io::stdin().is_terminal() {
        return io::stdin().lines().next().unwrap_or(Ok(String::new()));
    }
    eprint!("Password: ");
    console::Term::stderr().read_secure_line()
}

impl Rights {
    pub fn grant(self, store: &Store) -> Result {
        let (on, to, right) = self.parts();
        Ok(store.run(Change::Grant { on, to, right })?)
    }

    pub fn revoke(self, store: &Store) -> Result {
        let (on, from, right) = self.parts();
        Ok(store.run(Change::Revoke { on, from, right })?)
    }

    fn parts(self) -> (Object, String, Right) {
        let on = self.path.map_or_else(|| Object::Table(self.table.unwrap_or_default()), Object::Path);
        (on, self.user, if let Level::Read = self.right { Right::Read } else { Right::Write })
    }
}
