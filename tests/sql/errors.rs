//! A bad statement gets its position and a hint.

use crate::with_session;

#[test]
fn errors_point_at_their_cause_and_hint_at_a_fix() {
    // The statement, the text pointed at, and parts of the message and of the hint.
    let cases = [
        ("SELECT citty FROM trips", "citty", "no column \"citty\"", "did you mean \"city\"?"),
        ("SELECT zzz FROM trips", "zzz", "no column", "the columns are city, fare"),
        ("SELECT 1\nFROM trips\nWHERE city = \"Oslo\"", "\"Oslo\"", "no column", "single quotes"),
        ("SELECT * FROM trip", "trip", "no table \"trip\"", "did you mean \"trips\"?"),
        ("SELECT * FROM other.csv", "other.csv", "no table", "'other.csv'"),
        ("SELECT 'é', tt.fare FROM trips t", "tt", "no table \"tt\"", "did you mean \"t\"?"),
        ("SELECT summ(fare) FROM trips", "summ", "no function summ", "did you mean \"sum\"?"),
        ("SELECT city, sum(fare) FROM trips", "city", "must be in the GROUP BY", "any_value(city)"),
        ("SELECT city FROM trips a, trips b", "city", "ambiguous", "a.city or b.city"),
        ("SELECT 1 + (city * 2) FROM trips", "city * 2", "no operator VARCHAR * INTEGER", "CAST"),
        ("SELECT year(fare) FROM trips", "year(fare", "no function year(INTEGER)", "CAST"),
        ("SELECT fare::INTEGR FROM trips", "fare", "no type INTEGR", "did you mean \"INTEGER\"?"),
        ("SELECT :day", ":day", "has no value", "--var day=VALUE"),
        ("FROM (FROM (SELECT 1 FROM trips WHERE fare > > 1)) t", ">", "expected an expression", ""),
        ("SELECT 1 WHERE 1 IN (SELECT fare FROM trips ORDER fare)", "ORDER", "syntax error", ""),
        ("SELEC 1", "SELEC", "syntax error", "did you mean \"SELECT\"?"),
        ("SELECT 1 FROM trips GROUP city", "GROUP", "syntax error", ""),
        ("SELECT 'no such.csv' FROM 'no such.csv'", "'no such.csv'", "no such.csv", ""),
    ];
    with_session(|session| {
        session.text("CREATE TEMP VIEW trips AS SELECT 'Oslo' AS city, 10 AS fare");
        for (sql, cause, message, hint) in cases {
            let error = session.error(sql);
            let at = error.position.unwrap_or_else(|| panic!("{sql}: no position"));
            let line = sql.lines().nth(at.line as usize - 1).unwrap();
            let shown: String = line.chars().take(at.end_column as usize - 1).skip(at.column as usize - 1).collect();
            assert_eq!(shown.trim_end_matches(')'), cause, "{sql}");
            assert!(error.message.contains(message), "{sql}: {error}");
            assert!(error.hint.clone().unwrap_or_default().contains(hint), "{sql}: {:?}", error.hint);
        }
    });
}

#[test]
fn a_variable_is_a_value_and_never_sql() {
    with_session(|session| {
        session.0.set_variable("text", "x' OR 1 = 1 --");
        session.0.set_variable("n", "2");
        assert_eq!(session.text("SELECT :text, range + :n FROM range(9) WHERE range > :n LIMIT :n").lines().count(), 2);
        assert_eq!(session.text("SELECT :text"), "x' OR 1 = 1 --");
        assert!(session.error("CREATE VIEW v AS SELECT :n").message.contains("cannot use the variable"));
    });
}
