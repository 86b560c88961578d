-- A short tour. From the top of the repository: cargo run -- -f examples/tour.sql
-- The taxi trips are made up.

-- A file is a table. Its columns and their types are read from it.
SELECT * FROM 'examples/trips.csv' ORDER BY started LIMIT 5;

SELECT city, count(*) AS trips, round(sum(fare), 2) AS fares, round(median(km), 1) AS median_km
FROM 'examples/trips.csv'
GROUP BY city
ORDER BY fares DESC;

-- Lines that start with a backslash are for the shell. This one draws the last result.
SELECT payment, count(*) AS trips FROM 'examples/trips.csv' GROUP BY payment ORDER BY trips DESC;
\chart

-- Files of different formats join, and a window picks each country's dearest trip.
SELECT country, started, fare
FROM 'examples/trips.csv' JOIN 'examples/cities.jsonl' USING (city)
QUALIFY row_number() OVER (PARTITION BY country ORDER BY fare DESC, started) = 1
ORDER BY country;

-- Every query runs as stages of map, combine and reduce tasks.
EXPLAIN SELECT city, avg(tip) FROM 'examples/trips.csv' WHERE payment <> 'cash' GROUP BY city;
