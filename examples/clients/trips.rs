//! `cargo run -p mapfold-client --example trips`

use mapfold_client::{Client, Login};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut client = Client::connect_as(&std::env::var("MAPFOLD_URL")?, Login::from_env()?)?;
    client.execute("CREATE OR REPLACE TABLE rust_trips (city VARCHAR, fare DECIMAL(6,2))")?;

    let mut insert = client.prepare("INSERT INTO rust_trips VALUES (?, ?)")?;
    for (city, fare) in [("Oslo", "12.5"), ("Lima", "4"), ("Oslo", "20"), ("Lima", "1")] {
        insert.bind(&[&city, &fare]);
    }
    insert.update()?;

    let sql = "SELECT city, sum(fare) AS total FROM rust_trips WHERE fare > ? GROUP BY city ORDER BY city";
    for row in client.query(sql, &[&2])?.typed() {
        let row = row?;
        println!("{} {:.2}", row.get::<String>("city")?, row.get::<f64>("total")?);
    }
    Ok(())
}
