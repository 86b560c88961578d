import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.Statement;

/** Runs each line of its input through JDBC, reads every value, and answers with the number of rows. */
public class Timed {
    public static void main(String[] arguments) throws Exception {
        String url = System.getenv("MAPFOLD_URL").replace("grpc:", "jdbc:arrow-flight-sql:") + "?useEncryption=false";
        BufferedReader lines = new BufferedReader(new InputStreamReader(System.in));
        try (Connection connection = DriverManager.getConnection(url, "admin", System.getenv("MAPFOLD_TOKEN"))) {
            for (String sql; (sql = lines.readLine()) != null; ) {
                long rows = 0;
                try (Statement statement = connection.createStatement()) {
                    if (statement.execute(sql)) {
                        ResultSet result = statement.getResultSet();
                        for (int columns = result.getMetaData().getColumnCount(); result.next(); rows++) {
                            for (int column = 1; column <= columns; column++) {
                                result.getObject(column);
                            }
                        }
                    }
                }
                System.out.println(rows);
            }
        }
    }
}
