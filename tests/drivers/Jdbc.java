import java.sql.*;

/** The Flight SQL JDBC driver, against the server that `run` starts. */
public class Jdbc {
    public static void main(String[] arguments) throws SQLException {
        String url = System.getenv("MAPFOLD_URL").replace("grpc:", "jdbc:arrow-flight-sql:") + "?useEncryption=false";
        for (String login : new String[] {"&token=", "&user=any&password="}) {
            try (Connection connection = DriverManager.getConnection(url + login + System.getenv("MAPFOLD_TOKEN"));
                    Statement statement = connection.createStatement()) {
                assert !statement.execute("CREATE TEMPORARY TABLE fares (city VARCHAR, fare DECIMAL(6,2), day DATE)");
                assert statement.executeUpdate("INSERT INTO fares VALUES ('Z\u00fcrich', 1.5, '2024-01-31'), ('Oslo', NULL, NULL)") == 2;

                try (PreparedStatement query = connection.prepareStatement("SELECT * FROM fares ORDER BY city DESC");
                        ResultSet rows = query.executeQuery()) {
                    assert rows.getMetaData().getColumnType(1) == Types.VARCHAR;
                    assert rows.next() && rows.getString("city").equals("Z\u00fcrich");
                    assert rows.getBigDecimal(2).toString().equals("1.50");
                    assert rows.getDate(3).toString().equals("2024-01-31");
                    assert rows.next() && rows.getObject(2) == null && !rows.next();
                }

                DatabaseMetaData about = connection.getMetaData();
                assert about.getDatabaseProductName().equals("mapfold") && about.getSQLKeywords().contains("QUALIFY");
                try (ResultSet columns = about.getColumns(null, null, "fares", "d%")) {
                    assert columns.next() && columns.getString("COLUMN_NAME").equals("day") && !columns.next();
                }

                try {
                    statement.executeQuery("SELECT fair FROM fares");
                    assert false;
                } catch (SQLException error) {
                    assert error.getMessage().contains("did you mean") : error;
                }
            }
        }
        System.out.println("JDBC: ok");
    }
}
