//! What a program starts in: a folder of its own with the shipped files, and a bare environment.

use std::fs::{DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use mapfold_job::{Program, Shipped};

use super::keeper::PASSED_ON;
use crate::context::Context;
use crate::spill::{Folder, Scratch};
use crate::{Error, Result};

/// All else in the task's own environment may be a secret.
const INHERITED: [&str; 3] = ["PATH", "LANG", "LC_ALL"];

const COPY_BYTES: u64 = 1 << 20;

/// Dropping it removes the folder.
pub(super) struct Workspace<'a> {
    program: &'a Program,
    home: PathBuf,
    _around: Folder,
}

fn unprepared(error: io::Error) -> Error {
    Error::Machine { message: format!("cannot prepare a folder for a program: {error}"), hint: None }
}

/// This program, also if an upgrade has replaced its file.
pub fn own_command() -> io::Result<Command> {
    let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(program);
    command.arg0("mapfold");
    Ok(command)
}

impl<'a> Workspace<'a> {
    pub fn new(program: &'a Program, context: &Context) -> Result<Self> {
        // Not among the spills: another system user must be able to reach it by its full path.
        let around = Scratch::new(std::env::temp_dir()).new_folder(0o711).map_err(unprepared)?;
        let home = around.path().join("work");
        DirBuilder::new().mode(0o700).create(&home).map_err(unprepared)?;
        for (name, content) in &program.setting.files {
            let mut file = File::create_new(home.join(name)).map_err(unprepared)?;
            file.set_permissions(Permissions::from_mode(0o755)).map_err(unprepared)?;
            match content {
                Shipped::Inline(bytes) => file.write_all(bytes).map_err(unprepared)?,
                Shipped::Stored(stored) => {
                    let piece = |start| start..stored.size.min(start + COPY_BYTES);
                    let pieces = (0..stored.size).step_by(COPY_BYTES as usize).map(piece).collect();
                    for bytes in context.attempt.resources.files.read_raw(stored, pieces)? {
                        context.check_cancelled()?;
                        file.write_all(&bytes?).map_err(unprepared)?;
                    }
                }
            }
        }
        Ok(Self { program, home, _around: around })
    }

    /// Starts a keeper, which starts the program. `input` is the file that a mapper reads.
    pub fn command(&self, input: Option<&str>) -> Result<Command> {
        let (setting, mut keeper) = (&self.program.setting, own_command().map_err(unprepared)?);
        keeper.arg("keep").args(setting.user.iter().map(|user| format!("--system-user={user}")));
        keeper.args(["--", &self.program.command]).current_dir(&self.home).process_group(0).env_clear();
        keeper.envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        keeper.env("HOME", &self.home).env("TMPDIR", &self.home);
        keeper.envs(input.iter().flat_map(|file| [("mapreduce_map_input_file", file), ("map_input_file", file)]));
        keeper.envs(setting.environment.iter().map(|(name, value)| (format!("{PASSED_ON}{name}"), value)));
        Ok(keeper)
    }
}
