// java --add-opens=java.base/java.nio=ALL-UNNAMED -cp flight-sql-jdbc-driver-18.3.0.jar Trips.java
import java.math.BigDecimal;
import java.net.URI;
import java.sql.*;
import java.util.Properties;

public class Trips {
    static Connection connect() throws SQLException {
        URI server = URI.create(System.getenv("MAPFOLD_URL"));
        Properties login = new Properties();
        login.put("useEncryption", String.valueOf(server.getScheme().equals("grpc+tls")));
        if (System.getenv("MAPFOLD_TLS_CA") != null) {
            login.put("tlsRootCerts", System.getenv("MAPFOLD_TLS_CA"));
        }
        if (System.getenv("MAPFOLD_USER") != null) {
            login.put("user", System.getenv("MAPFOLD_USER"));
            login.put("password", System.getenv("MAPFOLD_PASSWORD"));
        } else {
            login.put("token", System.getenv("MAPFOLD_TOKEN"));
        }
        return DriverManager.getConnection("jdbc:arrow-flight-sql://" + server.getAuthority(), login);
    }

    public static void main(String[] arguments) throws SQLException {
        try (Connection connection = connect(); Statement statement = connection.createStatement()) {
            statement.execute("CREATE OR REPLACE TABLE java_trips (city VARCHAR, fare DECIMAL(6,2))");

            try (PreparedStatement insert = connection.prepareStatement("INSERT INTO java_trips VALUES (?, ?)")) {
                for (String[] trip : new String[][] {{"Oslo", "12.5"}, {"Lima", "4"}, {"Oslo", "20"}, {"Lima", "1"}}) {
                    insert.setString(1, trip[0]);
                    insert.setBigDecimal(2, new BigDecimal(trip[1]).setScale(2));
                    insert.addBatch();
                }
                insert.executeBatch();
            }

            String sql = "SELECT city, sum(fare) AS total FROM java_trips WHERE fare > ? GROUP BY city ORDER BY city";
            try (PreparedStatement query = connection.prepareStatement(sql)) {
                query.setBigDecimal(1, new BigDecimal("2.00"));
                try (ResultSet rows = query.executeQuery()) {
                    while (rows.next()) {
                        System.out.println(rows.getString("city") + " " + rows.getBigDecimal("total"));
                    }
                }
            }
        }
    }
}
