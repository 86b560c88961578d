import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.math.BigDecimal;
import java.sql.*;
import java.time.Duration;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/** The Flight SQL JDBC driver, against the server that `run` starts. It connects as the example does. */
public class Jdbc {
    interface Work {
        void run() throws SQLException;
    }

    static void refused(String words, Work work) {
        try {
            work.run();
        } catch (SQLException | RuntimeException error) {
            assert (error + " " + error.getCause()).contains(words) : error;
            return;
        }
        assert false : "not refused: " + words;
    }

    static List<String> column(ResultSet rows, String name) throws SQLException {
        List<String> values = new ArrayList<>();
        try (rows) {
            while (rows.next()) values.add(rows.getString(name));
        }
        return values;
    }

    static void same(Object found, Object wanted) {
        assert java.util.Objects.deepEquals(found, wanted) : found + " is not " + wanted;
    }

    static String value(Connection connection, String sql) throws SQLException {
        try (Statement statement = connection.createStatement()) {
            return column(statement.executeQuery("SELECT (" + sql + ") AS v"), "v").get(0);
        }
    }

    static void everyTypeGoesInAndComesBack(Connection connection, Statement statement) throws SQLException {
        Object[][] columns = {
            {"BOOLEAN", true},
            {"TINYINT", (byte) -128},
            {"SMALLINT", (short) 32767},
            {"INTEGER", Integer.MIN_VALUE},
            {"BIGINT", Long.MAX_VALUE},
            {"HUGEINT", new BigDecimal("12345678901234567890123456789012345678")},
            {"FLOAT", 0.1f},
            {"DOUBLE", 1e-300},
            {"DECIMAL(9,3)", new BigDecimal("-123456.789")},
            {"VARCHAR", "Z\u00fcrich'); DROP TABLE kinds; -- ?"},
            {"BLOB", new byte[] {0, -1, 39}},
            {"DATE", Date.valueOf("2024-02-29")},
            {"TIME", Time.valueOf("23:59:58")},
            {"TIMESTAMP", Timestamp.valueOf("2024-02-29 12:34:56.789")},
            {"TIMESTAMPTZ", Timestamp.valueOf("1999-12-31 23:00:01.5")},
        };
        List<String> definitions = new ArrayList<>(), tests = new ArrayList<>();
        for (int i = 0; i < columns.length; i++) {
            definitions.add("c" + i + " " + columns[i][0]);
            tests.add("c" + i + " = ?");
        }
        String others = ", span INTERVAL, tags INTEGER[]";
        assert !statement.execute("CREATE OR REPLACE TABLE kinds (" + String.join(", ", definitions) + others + ")");
        try (PreparedStatement insert = connection.prepareStatement("INSERT INTO kinds VALUES (" + "?, ".repeat(columns.length) + "?, ?)")) {
            for (int i = 0; i < columns.length; i++) insert.setObject(i + 1, columns[i][1]);
            insert.setString(columns.length + 1, "1 month 2 days 3 seconds");
            insert.setArray(columns.length + 2, connection.createArrayOf("INTEGER", new Integer[] {1, 2}));
            same(insert.executeUpdate(), 1);
            for (int i = 1; i <= columns.length + 2; i++) insert.setNull(i, Types.NULL);
            same(insert.executeUpdate(), 1);
        }
        try (PreparedStatement query = connection.prepareStatement("SELECT *, {'a': 1} AS pair FROM kinds WHERE " + String.join(" AND ", tests))) {
            for (int i = 0; i < columns.length; i++) query.setObject(i + 1, columns[i][1]);
            try (ResultSet rows = query.executeQuery()) {
                assert rows.next();
                for (int i = 0; i < columns.length; i++) {
                    // The driver's getObject widens a FLOAT, and has no answer for a TIMESTAMPTZ.
                    Object found = switch ((String) columns[i][0]) {
                        case "FLOAT" -> rows.getFloat(i + 1);
                        case "TIMESTAMPTZ" -> rows.getTimestamp(i + 1);
                        default -> rows.getObject(i + 1);
                    };
                    same(found, columns[i][1]);
                }
                same(rows.getString("span"), "P1M2DT3S");
                same(rows.getArray("tags").getArray(), new Object[] {1, 2});
                same(rows.getObject("pair"), java.util.Map.of("a", 1));
                same(List.of(rows.getMetaData().getPrecision(9), rows.getMetaData().getScale(9)), List.of(9, 3));
                assert !rows.next();
            }
        }
        try (ResultSet rows = statement.executeQuery("SELECT * FROM kinds WHERE c0 IS NULL")) {
            assert rows.next();
            for (int i = 1; i <= columns.length + 2; i++) same(rows.getString(i), null);
        }
        same(value(connection, "SELECT c12 || ' ' || c13 FROM kinds WHERE c0"), "23:59:58 2024-02-29 12:34:56.789");
    }

    static void aBatchIsAllOrNothing(Connection connection, Statement statement) throws SQLException {
        statement.execute("CREATE OR REPLACE TABLE fares (id INTEGER NOT NULL, city VARCHAR, fare DECIMAL(6,2))");
        try (PreparedStatement insert = connection.prepareStatement("INSERT INTO fares (id, city) VALUES (?, upper(?))")) {
            same(insert.getParameterMetaData().getParameterCount(), 2);
            for (int id = 0; id < 20_000; id++) {
                insert.setInt(1, id);
                insert.setString(2, "city " + id % 3);
                insert.addBatch();
            }
            same(Arrays.stream(insert.executeBatch()).sum(), 20_000);
            for (long id : new long[] {1, 1L << 40}) {
                insert.setLong(1, id);
                insert.addBatch();
            }
            refused("1099511627776", insert::executeBatch);
        }
        same(value(connection, "SELECT count(*) || max(city) FROM fares"), "20000CITY 2");
        same(value(connection, "SELECT file_count FROM information_schema.tables WHERE table_name = 'fares'"), "1");

        try (PreparedStatement delete = connection.prepareStatement("DELETE FROM fares WHERE id >= ? AND city LIKE ?")) {
            for (String city : new String[] {"%0", "%1"}) {
                delete.setInt(1, 6);
                delete.setString(2, city);
                delete.addBatch();
            }
            same(Arrays.stream(delete.executeBatch()).sum(), 13_330);
            delete.setString(2, "%2");
            delete.execute();
        }
        try (PreparedStatement query = connection.prepareStatement("SELECT id FROM fares WHERE id > ? ORDER BY id LIMIT ?")) {
            for (int least = 2; least < 5; least++) {
                query.setInt(1, least);
                query.setInt(2, 2);
                same(column(query.executeQuery(), "id"), List.of("3", "4", "5").subList(least - 2, Math.min(least, 3)));
            }
        }
    }

    static void theCatalogIsDescribed(Connection connection, Statement statement) throws Exception {
        DatabaseMetaData about = connection.getMetaData();
        for (Method question : DatabaseMetaData.class.getMethods()) {
            try {
                if (question.getParameterCount() == 0 && question.invoke(about) instanceof ResultSet rows) rows.close();
            } catch (InvocationTargetException error) {
                // The driver itself has no answer to a few.
                assert error.getCause().getStackTrace()[0].getClassName().contains("avatica") : question + ": " + error.getCause();
            }
        }
        same(about.getDatabaseProductName(), "mapfold");
        assert about.getSQLKeywords().contains("QUALIFY") && about.supportsFullOuterJoins() && about.supportsBatchUpdates();
        assert !about.supportsTransactions() && about.supportsResultSetType(ResultSet.TYPE_FORWARD_ONLY);

        statement.execute("CREATE OR REPLACE VIEW fair AS SELECT city FROM fares");
        same(column(about.getCatalogs(), "TABLE_CAT"), List.of("mapfold"));
        same(column(about.getSchemas(), "TABLE_SCHEM"), List.of("main"));
        same(column(about.getTableTypes(), "TABLE_TYPE"), List.of("TABLE", "VIEW"));
        same(column(about.getTables(null, null, "fa%", null), "TABLE_NAME"), List.of("fair", "fares"));
        same(column(about.getTables("mapfold", "main", "fa%", new String[] {"VIEW"}), "TABLE_NAME"), List.of("fair"));
        same(column(about.getColumns(null, null, "fair", null), "COLUMN_NAME"), List.of("city"));
        same(column(about.getColumns(null, null, "fares", "%"), "TYPE_NAME"), List.of("INTEGER", "VARCHAR", "DECIMAL(6,2)"));
        same(column(about.getColumns(null, null, "fares", "%"), "IS_NULLABLE"), List.of("NO", "YES", "YES"));
        same(column(about.getColumns(null, null, "fares", "fare"), "DECIMAL_DIGITS"), List.of("2"));
        same(column(about.getPrimaryKeys(null, null, "fares"), "COLUMN_NAME"), List.of());
        same(column(about.getImportedKeys(null, null, "fares"), "FK_NAME"), List.of());
        same(column(about.getExportedKeys(null, null, "fares"), "FK_NAME"), List.of());
        same(column(about.getCrossReference(null, null, "fares", null, null, "kinds"), "FK_NAME"), List.of());
    }

    static void aSessionLastsAndErrorsAreClear(Connection connection, Statement statement) throws SQLException {
        statement.execute("SET timezone = 'Asia/Tokyo'");
        statement.execute("CREATE TEMPORARY TABLE mine AS SELECT hour(TIMESTAMPTZ '2024-01-01 00:00:00+00') AS h");
        same(value(connection, "SELECT h FROM mine"), "9");
        refused("did you mean", () -> statement.executeQuery("SELECT citty FROM fares"));
        refused("did you mean", () -> connection.prepareStatement("SELECT id FROM fares WHERE citty = ?"));
        refused("each statement commits by itself", () -> statement.execute("ROLLBACK"));
    }

    static void aQueryThatIsGivenUpStops(Connection connection) throws Exception {
        String running = "SELECT count(*) FROM system.jobs WHERE state = 'running' AND sql LIKE 'SELECT n %'";
        long deadline = System.nanoTime() + Duration.ofSeconds(60).toNanos();
        try (Statement statement = connection.createStatement(); Connection other = Trips.connect()) {
            ResultSet rows = statement.executeQuery("SELECT n FROM range(1000000000000) t(n)");
            assert rows.next();
            same(value(connection, running), "1");
            CompletableFuture.runAsync(() -> {
                try {
                    statement.cancel();
                } catch (SQLException error) {
                    throw new IllegalStateException(error);
                }
            }).get();
            while (!value(other, running).equals("0")) assert System.nanoTime() < deadline;
        }
    }

    public static void main(String[] arguments) throws Exception {
        try (Connection connection = Trips.connect(); Statement statement = connection.createStatement()) {
            everyTypeGoesInAndComesBack(connection, statement);
            aBatchIsAllOrNothing(connection, statement);
            theCatalogIsDescribed(connection, statement);
            aSessionLastsAndErrorsAreClear(connection, statement);
            aQueryThatIsGivenUpStops(connection);
        }
        System.out.println("JDBC: ok");
    }
}
