//! What the word before the cursor may become: a command, a path, a table, a column, a keyword
//! or a function.

use super::words::{KEYWORDS, Kind, is_keyword, is_word, tokens};
use crate::commands::{COMMANDS, expand_home};
use crate::connection::Connection;

/// Where the word starts, and its completions.
pub fn complete(connection: &mut Connection, line: &str, cursor: usize) -> (usize, Vec<String>) {
    let before = &line[..cursor];
    let is_file_command = |name: &str| matches!(name, "i" | "o");
    let (typed, mut found) =
        match (before.strip_prefix('\\').map(|rest| (rest, rest.split_once(' '))), tokens(before).last()) {
            (_, Some((Kind::Text, text))) if text.len() == 1 || !text.ends_with('\'') => paths(&text[1..]),
            (Some((typed, None)), _) => (typed, matching(typed, COMMANDS.iter().map(|(name, ..)| name.to_string()))),
            (Some((_, Some((name, path)))), _) if is_file_command(name) => paths(path.trim_start()),
            (_, Some((Kind::Word, typed))) => (typed, words(connection, line, &before[..cursor - typed.len()], typed)),
            _ => ("", words(connection, line, before, "")),
        };
    found.sort();
    found.dedup();
    (cursor - typed.len(), found)
}

fn matching(typed: &str, names: impl IntoIterator<Item = String>) -> Vec<String> {
    let typed = typed.to_lowercase();
    names.into_iter().filter(|name| name.trim_start_matches('"').to_lowercase().starts_with(&typed)).collect()
}

/// The last part of a path, and the names in its folder that start with it.
fn paths(path: &str) -> (&str, Vec<String>) {
    let (folder, typed) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    let entries =
        std::fs::read_dir(expand_home(if folder.is_empty() { "." } else { folder })).into_iter().flatten().flatten();
    let name = |entry: std::fs::DirEntry| {
        Some(entry.file_name().into_string().ok()? + if entry.path().is_dir() { "/" } else { "" })
    };
    let is_wanted = |name: &String| {
        name.starts_with(typed)
            && (!typed.is_empty() || !name.starts_with('.'))
            && !name.contains(|c: char| c == '\'' || c.is_control())
    };
    (typed, entries.filter_map(name).filter(is_wanted).collect())
}

fn introduces_table(word: &str) -> bool {
    ["FROM", "JOIN", "INTO", "TABLE", "VIEW", "DESCRIBE", "UPDATE"]
        .iter()
        .any(|keyword| keyword.eq_ignore_ascii_case(word))
}

fn words(connection: &mut Connection, line: &str, before: &str, typed: &str) -> Vec<String> {
    let previous = before.split_whitespace().next_back().unwrap_or_default();
    let tables = connection.relations().unwrap_or_default();
    if introduces_table(previous) || previous == "\\d" {
        return matching(typed, tables.iter().map(|table| quoted(table)));
    }
    let mut names = columns(connection, line, &tables);
    if !before.ends_with('.') && !typed.is_empty() {
        let is_lower = !typed.contains(char::is_uppercase);
        names.extend(
            KEYWORDS.split(' ').map(|keyword| if is_lower { keyword.to_lowercase() } else { keyword.to_owned() }),
        );
        let functions = mapfold_functions::scalar_names()
            .chain(mapfold_functions::aggregate_names())
            .chain(mapfold_functions::window_names());
        names.extend(functions.filter(|name| !is_keyword(name)).map(|name| format!("{name}(")));
        names.extend(tables.iter().map(|table| quoted(table)));
    }
    matching(typed, names)
}

/// The columns of the tables and files that the statement names, wherever the cursor is in it.
fn columns(connection: &mut Connection, line: &str, tables: &[String]) -> Vec<String> {
    let mut columns = Vec::new();
    let mut previous = "";
    for (kind, text) in tokens(line).filter(|(_, text)| !text.trim().is_empty()) {
        let is_source = match kind {
            Kind::Text => introduces_table(previous),
            Kind::Word | Kind::QuotedName => {
                tables.iter().any(|table| table.eq_ignore_ascii_case(text.trim_matches('"')))
            }
            _ => false,
        };
        if is_source && let Ok(schema) = connection.columns(text) {
            columns.extend(schema.fields().iter().map(|field| quoted(field.name())));
        }
        previous = text;
    }
    columns.retain(|name| !name.contains(char::is_control));
    columns
}

fn quoted(name: &str) -> String {
    let is_plain = name.chars().all(is_word) && !name.starts_with(char::is_numeric) && !is_keyword(name);
    if is_plain { name.to_owned() } else { mapfold_server::quoted(name) }
}
