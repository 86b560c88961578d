//! Which table a bulk load means.

use arrow::array::record_batch;
use mapfold_client::IfExists;
use mapfold_server::Load;

use crate::harness::{Bench, PLENTY};

#[test]
fn a_temporary_load_never_touches_the_stored_table_of_its_name() {
    let (mut bench, rows) = (Bench::new(PLENTY, None), record_batch!(("n", Int32, [1, 2])).unwrap());
    bench.session.execute("CREATE TABLE t AS SELECT 10 AS n").unwrap();
    let mut load = |must_exist, is_temporary, if_exists| {
        let load = Load { table: "t", if_exists, must_exist, is_temporary };
        bench.session.load(&load, rows.schema(), [Ok(rows.clone())].into_iter()).ok()
    };
    assert_eq!(load(true, true, IfExists::Append), None);
    assert_eq!([load(false, true, IfExists::Append), load(false, false, IfExists::Replace)], [Some(2); 2]);
    assert_eq!(bench.lines("SELECT sum(n) FROM t"), ["3"]);
    bench.session.execute("DROP TABLE t").unwrap();
    assert_eq!(bench.lines("FROM t"), ["10"]);
}
