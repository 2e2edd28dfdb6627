import java.util.Arrays;
import java.util.SplittableRandom;
import java.util.TreeMap;
import java.util.stream.IntStream;

/** Keeps about args[0] MiB alive while two threads replace it, and prints a digest of each half. */
public class Churn {
  static long churn(int seed, int entries) {
    var random = new SplittableRandom(seed);
    var table = new TreeMap<Integer, long[]>();
    for (int step = 1; step < 3; step++) {
      for (int key = 0; key < entries; key += step) table.put(key, random.longs(1024).toArray());
      if (seed == 0) System.gc();
    }
    long digest = 0;
    for (long[] value : table.values()) digest = digest * 31 + Arrays.hashCode(value);
    return digest;
  }

  public static void main(String[] args) {
    int entries = Integer.parseInt(args[0]) * 64;
    long[] digests = IntStream.range(0, 2).parallel().mapToLong(s -> churn(s, entries)).toArray();
    System.out.println(Arrays.toString(digests));
  }
}
