import java.util.Scanner;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.MiniDFSCluster;

/**
 * A name node and a data node on loopback. Usage: FOLDER FILES-TO-COPY-IN. It prints its port, and then copies out
 * whatever each two lines of standard input name, from and to.
 */
public class Hdfs {
    public static void main(String[] arguments) throws Exception {
        Configuration settings = new Configuration();
        settings.set(MiniDFSCluster.HDFS_MINIDFS_BASEDIR, arguments[0]);
        settings.setLong("dfs.blocksize", 1 << 20);
        settings.setInt("dfs.ls.limit", 7);
        settings.setInt("dfs.replication", 1);
        MiniDFSCluster cluster = new MiniDFSCluster.Builder(settings).build();
        FileSystem files = cluster.getFileSystem();
        files.copyFromLocalFile(new Path(arguments[1]), new Path("/given"));
        System.out.println(cluster.getNameNodePort());
        for (Scanner lines = new Scanner(System.in); lines.hasNextLine(); ) {
            files.copyToLocalFile(false, new Path(lines.nextLine()), new Path(lines.nextLine()), true);
            System.out.println();
        }
        Runtime.getRuntime().halt(0);
    }
}
