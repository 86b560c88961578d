//! Functions that are other names for, or are defined in SQL from, the rest.

use super::aggregates::Modifiers;
use super::calls::wrong_arguments;
use super::{Binder, Typed};
use crate::error::Result;
use crate::parse;

pub(super) struct Definitions {
    /// A function, and its other names.
    synonyms: &'static [(&'static str, &'static [&'static str])],
    /// A name, the number of its arguments, and an expression of `$1`, `$2` and so on.
    definitions: &'static [(&'static str, usize, &'static str)],
}

impl Definitions {
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        let synonyms = self.synonyms.iter().flat_map(|(_, others)| others.iter().copied());
        synonyms.chain(self.definitions.iter().map(|(name, ..)| *name))
    }

    pub fn has(&self, name: &str) -> bool {
        self.names().any(|known| known == name)
    }

    pub fn synonym<'a>(&self, name: &'a str) -> &'a str {
        self.synonyms.iter().find(|(_, others)| others.contains(&name)).map_or(name, |(name, _)| name)
    }

    pub fn definition(&self, name: &str, arguments: usize) -> Option<&'static str> {
        self.definitions.iter().find(|known| (known.0, known.1) == (name, arguments)).map(|known| known.2)
    }
}

pub(super) const SCALARS: Definitions = Definitions {
    synonyms: &[
        ("coalesce", &["ifnull", "nvl"]),
        ("if", &["iff"]),
        ("ceil", &["ceiling"]),
        ("modulo", &["mod"]),
        ("power", &["pow"]),
        ("length", &["len"]),
        ("octet_length", &["strlen"]),
        ("lower", &["lcase"]),
        ("upper", &["ucase"]),
        ("substring", &["substr"]),
        ("starts_with", &["prefix"]),
        ("ends_with", &["suffix"]),
        ("ascii", &["unicode", "ord"]),
        ("string_split", &["str_split", "split"]),
        ("regexp_like", &["regexp_matches"]),
        ("uuid", &["gen_random_uuid"]),
        ("date_part", &["datepart"]),
        ("date_trunc", &["datetrunc"]),
        ("date_sub", &["datesub"]),
        ("date_diff", &["datediff"]),
        ("add", &["date_add"]),
        ("day", &["dayofmonth"]),
        ("dayofweek", &["weekday"]),
        ("week", &["weekofyear"]),
        ("list_value", &["list_pack", "make_array", "make_list"]),
        ("array_min", &["list_min"]),
        ("list_sort", &["array_sort"]),
        ("array_has", &["list_contains", "array_contains", "list_has"]),
        ("array_element", &["list_extract", "list_element", "array_extract"]),
    ],
    definitions: &[
        ("nullif", 2, "CASE WHEN $1 = $2 THEN NULL ELSE $1 END"),
        ("nvl2", 3, "CASE WHEN $1 IS NOT NULL THEN $2 ELSE $3 END"),
        ("bit_not", 1, "xor($1, -1)"),
        ("log", 1, "log10($1)"),
        ("log", 2, "log10($2) / log10($1)"),
        ("trunc", 2, "trunc($1 * power(10, $2)) / power(10, $2)"),
        ("isinf", 1, "abs($1::DOUBLE) = 'inf'::DOUBLE"),
        ("isfinite", 1, "abs($1::DOUBLE) < 'inf'::DOUBLE"),
        ("string_split", 2, "CASE WHEN $1 = '' THEN [''] ELSE string_to_array($1, nullif($2, '')) END"),
        (
            "string_slice",
            3,
            "substring(left($1, CASE WHEN $3 < 0 THEN greatest(length($1) + $3 + 1, 0) ELSE $3 END), CASE WHEN $2 < 0 THEN greatest(length($1) + $2 + 1, 1) ELSE $2 END)",
        ),
        ("regexp_differs", 2, "NOT regexp_matches($1, $2)"),
        ("regexp_full_match", 2, "regexp_matches($1, '^(?:' || $2 || ')$')"),
        ("hex", 1, "upper(to_hex($1))"),
        ("bytes_hex", 1, "upper(encode($1, 'hex'))"),
        ("list_distinct", 1, "array_distinct(array_compact($1))"),
        ("unhex", 1, "decode($1, 'hex')"),
        ("base64", 1, "encode($1, 'base64pad')"),
        ("from_base64", 1, "decode($1, 'base64pad')"),
        (
            "equals_any",
            2,
            "CASE WHEN coalesce(length($2), 0) = 0 THEN false WHEN $1 IS NULL THEN NULL WHEN array_has($2, $1) THEN true WHEN length(array_compact($2)) = length($2) THEN false END",
        ),
        ("both_lists", 2, "CASE WHEN $1 IS NOT NULL AND $2 IS NOT NULL THEN array_concat($1, $2) END"),
        ("list_sort", 2, "list_sort($1, $2, 'NULLS LAST')"),
        ("list_sort", 1, "list_sort($1, 'ASC', 'NULLS LAST')"),
        (
            "bucket_start",
            2,
            "date_bin($1, $2::TIMESTAMP, CASE WHEN year($1) = 0 AND month($1) = 0 THEN TIMESTAMP '2000-01-03' ELSE TIMESTAMP '2000-01-01' END)",
        ),
        ("map_value", 2, "map_extract($1, $2)[1]"),
        ("year", 1, "date_part('year', $1)"),
        ("isoyear", 1, "date_part('isoyear', $1)"),
        ("quarter", 1, "date_part('quarter', $1)"),
        ("month", 1, "date_part('month', $1)"),
        ("week", 1, "date_part('week', $1)"),
        ("yearweek", 1, "date_part('yearweek', $1)"),
        ("day", 1, "date_part('day', $1)"),
        ("dayofweek", 1, "date_part('dow', $1)"),
        ("isodow", 1, "date_part('isodow', $1)"),
        ("dayofyear", 1, "date_part('doy', $1)"),
        ("hour", 1, "date_part('hour', $1)"),
        ("minute", 1, "date_part('minute', $1)"),
        ("second", 1, "date_part('second', $1)"),
        ("millisecond", 1, "date_part('millisecond', $1)"),
        ("microsecond", 1, "date_part('microsecond', $1)"),
        ("decade", 1, "date_part('decade', $1)"),
        ("century", 1, "date_part('century', $1)"),
        ("dayname", 1, "strftime($1::TIMESTAMP, '%A')"),
        ("monthname", 1, "strftime($1::TIMESTAMP, '%B')"),
        ("date", 1, "$1::DATE"),
        ("last_day", 1, "(date_trunc('month', $1) + INTERVAL 1 MONTH)::DATE - 1"),
        ("epoch", 1, "epoch_us($1) / 1000000"),
        ("epoch_ms", 1, "epoch_us($1) // 1000"),
        ("millis_to_timestamp", 1, "micros_to_timestamp($1::BIGINT * 1000)"),
        ("to_timestamp", 1, "timezone('UTC', micros_to_timestamp(($1::DOUBLE * 1000000)::BIGINT))"),
        ("make_timestamp", 1, "micros_to_timestamp($1)"),
        (
            "make_timestamp",
            6,
            "make_date($1, $2, $3) + INTERVAL ($4) HOUR + INTERVAL ($5) MINUTE + INTERVAL ($6) SECOND",
        ),
        ("to_years", 1, "INTERVAL ($1) YEAR"),
        ("to_months", 1, "INTERVAL ($1) MONTH"),
        ("to_weeks", 1, "INTERVAL ($1) WEEK"),
        ("to_days", 1, "INTERVAL ($1) DAY"),
        ("to_hours", 1, "INTERVAL ($1) HOUR"),
        ("to_minutes", 1, "INTERVAL ($1) MINUTE"),
        ("to_seconds", 1, "INTERVAL ($1) SECOND"),
        ("to_milliseconds", 1, "INTERVAL ($1) MILLISECOND"),
        ("to_microseconds", 1, "INTERVAL ($1) MICROSECOND"),
    ],
};

/// Every aggregate or window function in a definition takes the clauses of the call.
pub(super) const AGGREGATES: Definitions = Definitions {
    synonyms: &[
        ("count", &["count_star"]),
        ("count_if", &["countif"]),
        ("avg", &["mean"]),
        ("array_agg", &["list"]),
        ("string_agg", &["group_concat", "listagg"]),
        ("first_value", &["first", "arbitrary"]),
        ("last_value", &["last"]),
        ("arg_max", &["argmax", "max_by"]),
        ("arg_min", &["argmin", "min_by"]),
        ("var_samp", &["variance"]),
        ("bool_and", &["every"]),
        ("quantile_disc", &["quantile", "percentile_disc"]),
        ("quantile_cont", &["percentile_cont"]),
        ("approx_distinct", &["approx_count_distinct"]),
        ("approx_percentile_cont", &["approx_quantile"]),
        ("dense_rank", &["rank_dense"]),
        ("grouping", &["grouping_id"]),
    ],
    definitions: &[
        ("count_if", 1, "sum($1::BOOLEAN::INTEGER)"),
        ("string_agg", 1, "string_agg($1, ',')"),
        ("geomean", 1, "exp(avg(ln($1)))"),
        ("weighted_avg", 2, "sum($1 * $2) / sum(CASE WHEN $1 IS NOT NULL THEN $2 END)"),
        // As arithmetic on counts, these need no more than a row at a time.
        ("percent_rank", 0, "(rank() - 1) / greatest(partition_rows() - 1, 1)"),
        ("cume_dist", 0, "rows_through_peers() / partition_rows()"),
        (
            "ntile",
            1,
            "CASE WHEN $1 < 1 THEN error('the argument of ntile must be greater than zero')::BIGINT
                  WHEN row_number() <= partition_rows() % $1 * (partition_rows() // $1 + 1)
                  THEN (row_number() - 1) // (partition_rows() // $1 + 1) + 1
                  ELSE (row_number() - 1 - partition_rows() % $1) // (partition_rows() // $1) + 1 END",
        ),
    ],
};

pub(super) struct Expansion {
    args: Vec<Typed>,
    pub modifiers: Option<Modifiers>,
}

impl Expansion {
    pub fn argument(&self, number: &str) -> &Typed {
        &self.args[number.parse::<usize>().expect("a definition numbers its arguments") - 1]
    }
}

impl Binder<'_> {
    pub(super) fn expand(
        &mut self,
        name: &str,
        definition: &str,
        args: Vec<Typed>,
        modifiers: Option<Modifiers>,
    ) -> Result<Typed> {
        let (definition, misuse) = (parse::expression(definition)?, wrong_arguments(name, &args));
        let outer = self.expansion.replace(Expansion { args, modifiers });
        let bound = self.expr(&definition);
        self.expansion = outer;
        bound.map_err(|error| match error.hint == misuse.hint {
            true => misuse,
            false => crate::SqlError { position: None, ..error },
        })
    }
}
