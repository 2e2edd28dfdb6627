import java.io.IOException;
import java.lang.management.GarbageCollectorMXBean;
import java.lang.management.ManagementFactory;
import java.util.SplittableRandom;

/**
 * Keeps LIVE_BYTES of random records and replaces them for MILLISECONDS, and for at least two
 * collections, so that G1 has old regions to mark and to move. Prints JSON, then waits for the end
 * of standard input. With a third argument, "hold", it prints a line once it has loaded, and waits
 * for one.
 */
public class Churn {
  private static final int RECORD_WORDS = 128;

  /** The words of a record add up to its index. */
  private static long[] record(SplittableRandom random, int index) {
    long[] words = new long[RECORD_WORDS];
    words[0] = index;
    for (int word = 1; word < words.length; word++) {
      words[word] = random.nextLong();
      words[0] -= words[word];
    }
    return words;
  }

  private static void check(long[] words, int index) {
    long sum = 0;
    for (long word : words) sum += word;
    if (sum != index) throw new IllegalStateException("wrong data in record " + index);
  }

  private static long collections() {
    return ManagementFactory.getGarbageCollectorMXBeans().stream()
        .mapToLong(GarbageCollectorMXBean::getCollectionCount)
        .sum();
  }

  public static void main(String[] arguments) throws IOException {
    SplittableRandom random = new SplittableRandom(1);
    long[][] records = new long[(int) (Long.parseLong(arguments[0]) / 8 / RECORD_WORDS)][];
    for (int index = 0; index < records.length; index++) records[index] = record(random, index);

    if (arguments.length > 2) {
      System.out.println("{\"phase\": \"loaded\"}");
      System.in.read();
    }

    long from = ManagementFactory.getRuntimeMXBean().getUptime();
    long start = System.nanoTime();
    long steps = 0;
    long deadline = start + Long.parseLong(arguments[1]) * 1_000_000;
    long enough = collections() + 2;
    while (System.nanoTime() < deadline || collections() < enough) {
      for (int step = 0; step < 1000; step++, steps++) {
        int index = random.nextInt(records.length);
        check(records[index], index);
        records[index] = record(random, index);
      }
    }
    double seconds = (System.nanoTime() - start) / 1e9;
    System.out.println(
        "{\"timed_from_ms\": " + from + ", \"steps\": " + steps + ", \"seconds\": " + seconds + "}");
    System.in.readAllBytes();
  }
}
