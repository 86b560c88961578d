//! What drivers are told of mapfold's SQL. JDBC fails on any fact that is missing, or is not of the
//! type that it expects.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use arrow_flight::sql::metadata::{
    SqlInfoData, SqlInfoDataBuilder, XdbcTypeInfo, XdbcTypeInfoData, XdbcTypeInfoDataBuilder,
};
use arrow_flight::sql::{
    Nullable, Searchable, SqlInfo, SqlSupportedCaseSensitivity, SqlSupportedResultSetConcurrency,
    SqlSupportedResultSetType, SqlSupportedTransaction, SqlTransactionIsolationLevel, XdbcDataType,
};

pub(super) static FEATURES: LazyLock<SqlInfoData> = LazyLock::new(|| {
    use SqlInfo::*;
    let mut info = SqlInfoDataBuilder::new();
    for (name, text) in [
        (FlightSqlServerName, "mapfold"),
        (FlightSqlServerVersion, env!("CARGO_PKG_VERSION")),
        (FlightSqlServerArrowVersion, arrow::ARROW_VERSION),
        (SqlIdentifierQuoteChar, "\""),
        (SqlSearchStringEscape, "\\"),
        (SqlExtraNameCharacters, "$"),
        (SqlSchemaTerm, "schema"),
        (SqlProcedureTerm, "procedure"),
        (SqlCatalogTerm, "catalog"),
    ] {
        info.append(name, text);
    }
    for (name, words) in [
        // Those beyond standard SQL's.
        (SqlKeywords, "COPY EXPLAIN ILIKE LIMIT OFFSET OVERWRITE QUALIFY"),
        // Those of JDBC's that there are.
        (SqlNumericFunctions, "ABS ACOS ASIN ATAN ATAN2 CEILING COS COT DEGREES EXP FLOOR LOG10 MOD PI POWER RADIANS"),
        (
            SqlStringFunctions,
            "ASCII CHAR_LENGTH CONCAT LCASE LEFT LENGTH LTRIM REPEAT REPLACE RIGHT RTRIM SUBSTRING UCASE",
        ),
        (SqlSystemFunctions, "IFNULL"),
        (
            SqlDatetimeFunctions,
            "CURRENT_DATE CURRENT_TIMESTAMP DAYNAME HOUR MINUTE MONTH MONTHNAME NOW QUARTER SECOND WEEK YEAR",
        ),
    ] {
        info.append(name, words.split(' ').map(String::from).collect::<Vec<_>>());
    }
    let supported = [
        FlightSqlServerSql,
        FlightSqlServerCancel,
        FlightSqlServerBulkIngestion,
        SqlDdlTable,
        SqlAllTablesAreSelectable,
        SqlSupportsColumnAliasing,
        SqlNullPlusNullIsNull,
        SqlSupportsTableCorrelationNames,
        SqlSupportsExpressionsInOrderBy,
        SqlSupportsOrderByUnrelated,
        SqlSupportsLikeEscapeClause,
        SqlSupportsNonNullableColumns,
        SqlCatalogAtStart,
        SqlCorrelatedSubqueriesSupported,
        SqlBatchUpdatesSupported,
    ];
    let lacking = [
        FlightSqlServerReadOnly,
        FlightSqlServerSubstrait,
        FlightSqlServerIngestTransactionsSupported,
        SqlDdlCatalog,
        SqlDdlSchema,
        SqlSupportsDifferentTableCorrelationNames,
        SqlSupportsIntegrityEnhancementFacility,
        SqlSelectForUpdateSupported,
        SqlStoredProceduresSupported,
        SqlMaxRowSizeIncludesBlobs,
        SqlTransactionsSupported,
        SqlDataDefinitionCausesTransactionCommit,
        SqlDataDefinitionsInTransactionsIgnored,
        SqlSavepointsSupported,
        SqlNamedParametersSupported,
        SqlLocatorsUpdateCopy,
        SqlStoredFunctionsUsingCallSyntaxSupported,
    ];
    supported.into_iter().for_each(|name| info.append(name, true));
    lacking.into_iter().for_each(|name| info.append(name, false));
    let any_case = SqlSupportedCaseSensitivity::SqlCaseSensitivityCaseInsensitive as i32;
    for (name, number) in [
        // So that a rollback reaches the server, which can then say that it undid nothing.
        (FlightSqlServerTransaction, SqlSupportedTransaction::Transaction as i32),
        (FlightSqlServerStatementTimeout, 0),
        (FlightSqlServerTransactionTimeout, 0),
        (SqlIdentifierCase, any_case),
        (SqlQuotedIdentifierCase, any_case),
        (SqlNullOrdering, arrow_flight::sql::SqlNullOrdering::SqlNullsSortedAtEnd as i32),
        // The rest have a bit for each choice that there is.
        (SqlSupportedGroupBy, 0b11),
        (SqlSupportedGrammar, 0b1),
        (SqlAnsi92SupportedLevel, 0b1),
        (SqlOuterJoinsSupportLevel, 0b110),
        (SqlSchemasSupportedActions, 0),
        (SqlCatalogsSupportedActions, 0),
        (SqlSupportedPositionedCommands, 0),
        (SqlSupportedSubqueries, 0b1111),
        (SqlSupportedUnions, 0b11),
        (SqlSupportedTransactionsIsolationLevels, 1 << SqlTransactionIsolationLevel::SqlTransactionNone as i32),
        (SqlSupportedResultSetTypes, 1 << SqlSupportedResultSetType::SqlResultSetTypeForwardOnly as i32),
        (
            SqlSupportedConcurrenciesForResultSetForwardOnly,
            1 << SqlSupportedResultSetConcurrency::SqlResultSetConcurrencyReadOnly as i32,
        ),
    ] {
        info.append(name, number);
    }
    // Zero says that there is no fixed limit.
    (SqlMaxBinaryLiteralLength as u32..=SqlMaxUsernameLength as u32)
        .filter(|&name| name != SqlMaxRowSizeIncludesBlobs as u32)
        .for_each(|name| info.append(name, 0i64));
    info.append(SqlMaxStatementLength, mapfold_sql::MAX_STATEMENT_BYTES as i64);
    info.append(SqlDefaultTransactionIsolation, SqlTransactionIsolationLevel::SqlTransactionNone as i64);
    info.append(SqlSupportsConvert, BTreeMap::<i32, Vec<i32>>::new());
    info.build().expect("the values have Flight SQL's types")
});

pub(super) static TYPES: LazyLock<XdbcTypeInfoData> = LazyLock::new(|| {
    use XdbcDataType::*;
    let mut types = XdbcTypeInfoDataBuilder::new();
    for (name, data_type, digits, prefix) in [
        ("BOOLEAN", XdbcBit, None, None),
        ("TINYINT", XdbcTinyint, Some(3), None),
        ("SMALLINT", XdbcSmallint, Some(5), None),
        ("INTEGER", XdbcInteger, Some(10), None),
        ("BIGINT", XdbcBigint, Some(19), None),
        ("FLOAT", XdbcReal, Some(7), None),
        ("DOUBLE", XdbcDouble, Some(15), None),
        ("DECIMAL", XdbcDecimal, Some(38), None),
        ("VARCHAR", XdbcVarchar, None, Some("'")),
        ("BLOB", XdbcVarbinary, None, Some("BLOB '")),
        ("DATE", XdbcDate, None, Some("DATE '")),
        ("TIME", XdbcTime, None, Some("TIME '")),
        ("TIMESTAMP", XdbcTimestamp, None, Some("TIMESTAMP '")),
        ("TIMESTAMP WITH TIME ZONE", XdbcTimestamp, None, Some("TIMESTAMPTZ '")),
        ("INTERVAL", XdbcInterval, None, Some("INTERVAL '")),
    ] {
        let is_decimal = data_type == XdbcDecimal;
        types.append(XdbcTypeInfo {
            type_name: name.into(),
            data_type,
            sql_data_type: data_type,
            column_size: digits,
            num_prec_radix: digits.map(|_| 10),
            unsigned_attribute: digits.map(|_| false),
            literal_prefix: prefix.map(Into::into),
            literal_suffix: prefix.map(|_| "'".into()),
            create_params: is_decimal.then(|| vec!["precision".into(), "scale".into()]),
            minimum_scale: is_decimal.then_some(0),
            maximum_scale: digits.filter(|_| is_decimal),
            nullable: Nullable::NullabilityNullable,
            case_sensitive: data_type == XdbcVarchar,
            searchable: if data_type == XdbcVarchar { Searchable::Full } else { Searchable::Basic },
            ..XdbcTypeInfo::default()
        });
    }
    types.build().expect("the values have Flight SQL's types")
});
