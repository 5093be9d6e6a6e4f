import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapred.lib.HashPartitioner;

/** For each line "REDUCERS KEY", prints the reducer to which a streaming job sends the key. */
void main() {
    var partitioner = new HashPartitioner<Text, Text>();
    for (String line; (line = IO.readln()) != null; ) {
        var words = line.split(" ");
        IO.println(partitioner.getPartition(new Text(words[1]), null, Integer.parseInt(words[0])));
    }
}
