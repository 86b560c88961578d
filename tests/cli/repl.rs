use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;

use super::terminal::{Terminal, WIDTH};
use super::*;

const LEFT: &str = "\x1b[D";
const UP: &str = "\x1b[A";
const BACKSPACE: &str = "\x7f";
const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const CTRL_R: &str = "\x12";

#[test]
fn a_statement_is_edited_over_several_lines_and_kept_in_the_history() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::start(&sandbox, &[]);
    terminal.enter(&format!("SELECT 6 *\r9 AS n;{}{BACKSPACE}7\r", LEFT.repeat(6)));
    terminal.until("\x1b[32m\x1b[1mSELECT");
    assert_eq!(terminal.table(), "┌────┐\n│  n │\n├────┤\n│ 42 │\n└────┘");
    terminal.enter("SELECT 'other';\r");
    terminal.table();
    terminal.enter(CTRL_D);
    assert_eq!(terminal.process.ended().code(), Some(0));

    let mut terminal = Terminal::start(&sandbox, &[]);
    terminal.enter(&format!("{UP}\r"));
    assert!(terminal.table().contains("other"));
    terminal.enter(&format!("{CTRL_R}6 *\r"));
    assert!(terminal.table().contains("42"));
    terminal.enter("\\q\r");
    assert_eq!(terminal.process.ended().code(), Some(0));
}

#[test]
fn tab_completes_keywords_functions_paths_tables_and_columns() {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE VIEW journeys AS SELECT 5 AS \"Total Distance\"");
    let mut terminal = Terminal::start(&sandbox, &[]);
    terminal.enter("sele\t char_len\tcity) * 100 FROM 'tri\t' WHERE far\t = 10;\r");
    assert!(terminal.table().contains(" 400 │"));
    terminal.enter("SELECT 1100 + 11 FROM jou\t WHERE tot\t = 5;\r");
    assert!(terminal.table().contains(" 1111 │"));
    terminal.enter("\\tim\t\r");
    terminal.enter("SELECT 1;\r");
    terminal.until("Time: ");
}

#[test]
fn a_long_query_shows_progress_and_ctrl_c_cancels_only_it() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::start(&sandbox, &["--slots", "1"]);
    terminal.enter(&format!("{ENDLESS}; SELECT 1;\r"));
    terminal.until(" tasks");
    terminal.press(CTRL_C);
    assert!(!terminal.until("cancelled").contains('┌'));
    terminal.enter(&format!("SELECT half{CTRL_C}"));
    terminal.enter("SELECT fair FROM 'trips.csv';\r");
    terminal.until("^^^^");
    terminal.until("did you mean");
    terminal.enter("SELECT 40 + 2 AS n;\r");
    assert!(terminal.table().contains("42"));
}

#[test]
fn a_table_fits_the_terminal_and_shows_its_head_and_tail() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::start(&sandbox, &[]);
    terminal.enter("\\maxrows 4\r");
    terminal.enter("SELECT n, repeat('東京', 40) AS place FROM range(20000) t(n) ORDER BY n;\r");
    let table = terminal.table();
    let firsts: Vec<&str> = table.lines().filter_map(|line| line.split('│').nth(1)).map(str::trim).collect();
    assert_eq!(firsts, ["n", "0", "1", "…", "19998", "19999"]);
    let widths: Vec<usize> = table.lines().map(console::measure_text_width).collect();
    assert!(widths.iter().all(|&width| width == widths[0] && (WIDTH - 1..=WIDTH).contains(&width)), "{table}");
    terminal.until("20000 rows (4 shown");

    let columns: Vec<String> = (10..30).map(|n| format!("{n} AS c{n}")).collect();
    terminal.enter(&format!("SELECT {};\r", columns.join(",")));
    assert!(terminal.table().contains("│ c10 │ c11 │ c12 │ c13 │ c14 │ … │ c26 │ c27 │ c28 │ c29 │"));
    terminal.until("20 columns (9 shown");
}

#[test]
fn a_signal_leaves_the_terminal_as_it_was() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::start(&sandbox, &[]);
    terminal.enter("SELECT");
    assert!(!terminal.echoes());
    terminal.process.signal(Signal::TERM);
    assert_eq!(terminal.process.ended().signal(), Some(Signal::TERM.as_raw()));
    assert!(terminal.echoes());
}
