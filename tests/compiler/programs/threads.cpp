// Threads that share far lines, with results that no schedule changes. The argument names one case.
#include <atomic>
#include <cstdint>
#include <mutex>
#include <string_view>
#include <thread>

extern "C" {
void* random_pages(std::size_t size, std::uint64_t seed);
std::uint32_t* random_keys(std::size_t count, std::uint32_t limit, std::uint64_t seed);
void send_away(const void* start, std::size_t size);
void report(const char* name, std::uint64_t result, const void* start, std::size_t size);
}

using Bytes = std::uint8_t*;
using Keys = const std::uint32_t*;
constexpr std::size_t kSize = 6 << 20;
constexpr std::size_t kCount = 3000;
constexpr std::size_t kThreads = 3;

template <typename Work>
void in_threads(Work work) {
  std::thread threads[kThreads];
  for (std::size_t id = 0; id < kThreads; ++id) threads[id] = std::thread(work, id);
  for (std::thread& thread : threads) thread.join();
}

// Each key has four bytes, of which a thread changes only its own.
[[gnu::noinline]] void update_lane(Bytes table, Keys keys, std::size_t count, std::size_t lane) {
  for (std::size_t at = 0; at < count; ++at) {
    table[keys[at] * 4 + lane] = table[keys[at] * 4 + lane] * 3 + at;
  }
}

std::uint64_t neighbouring_bytes(Bytes table, Keys keys) {
  in_threads([=](std::size_t id) { update_lane(table, keys, kCount, id); });
  return 0;
}

// One thread's atomics bring in the pages whose lines the others hold.
std::uint64_t bytes_beside_atomics(Bytes table, Keys keys) {
  in_threads([=](std::size_t id) {
    if (id > 0) return update_lane(table, keys, kCount, id);
    for (std::size_t at = 0; at < kCount; at += 4) {
      __atomic_fetch_add(&table[keys[at] * 4], 1, __ATOMIC_RELAXED);
    }
  });
  return 0;
}

// The lock changes hands inside the loop, while lines that it guards are staged for later.
std::uint64_t by_mutex(Bytes table, Keys keys) {
  std::mutex mutex;
  in_threads([=, &mutex](std::size_t id) {
    std::unique_lock lock(mutex);
    for (std::size_t at = 0; at < kCount; ++at) {
      table[keys[at] * 4] += id + 1;
      if (at % 700 == 699) {
        lock.unlock();
        std::this_thread::yield();
        lock.lock();
      }
    }
  });
  return 0;
}

// The threads take turns at each batch, and the order of their updates shows in the result.
std::uint64_t by_atomics(Bytes table, Keys keys) {
  constexpr std::size_t kBatch = 750;
  std::atomic<std::size_t> turn = 0;
  in_threads([=, &turn](std::size_t id) {
    for (std::size_t at = 0; at < kCount; ++at) {
      const std::size_t own = at / kBatch * kThreads + id;
      if (at % kBatch == 0) {
        while (turn.load(std::memory_order_acquire) != own) std::this_thread::yield();
      }
      table[keys[at] * 4] = table[keys[at] * 4] * 3 + id;
      if (at % kBatch == kBatch - 1) turn.store(own + 1, std::memory_order_release);
    }
  });
  return turn;
}

std::uint64_t openmp_reduction(Bytes table, Keys keys) {
  std::uint64_t sum = 0;
#pragma omp parallel for num_threads(kThreads) reduction(+ : sum)
  for (std::size_t at = 0; at < kCount; ++at) sum += table[keys[at] * 4] * at;
  return sum;
}

// After the barrier, each thread reads what its neighbour wrote.
std::uint64_t openmp_barrier(Bytes table, Keys keys) {
  std::uint64_t sum = 0;
#pragma omp parallel num_threads(kThreads)
  {
#pragma omp for
    for (std::size_t lane = 0; lane < kThreads; ++lane) {
      for (std::size_t at = 0; at < kCount; ++at) table[keys[at] * 4 + lane] += at;
    }
#pragma omp for schedule(dynamic, 500) reduction(+ : sum)
    for (std::size_t at = 0; at < kCount; ++at) sum += table[keys[at] * 4 + at % kThreads] * at;
  }
  return sum;
}

std::uint64_t openmp_atomic(Bytes table, Keys keys) {
#pragma omp parallel for num_threads(kThreads)
  for (std::size_t at = 0; at < kCount; ++at) {
    const std::uint8_t step = table[keys[at] * 4 + 1];
    if (step % 32 == 0) {
#pragma omp atomic
      table[keys[at % 8] * 4] += step;
    }
  }
  return 0;
}

std::uint64_t openmp_critical(Bytes table, Keys keys) {
#pragma omp parallel for num_threads(kThreads)
  for (std::size_t at = 0; at < kCount; ++at) {
    const std::uint8_t step = table[keys[at] * 4 + 1];
    if (step % 32 == 0) {
#pragma omp critical
      table[keys[at % 8] * 4] += step;
    }
  }
  return 0;
}

int main(int argc, char** argv) {
  auto* table = static_cast<Bytes>(random_pages(kSize, 1));
  Keys keys = random_keys(kCount, kSize / 4, 2);
  const auto offer = [&](const char* name, std::uint64_t (*run)(Bytes, Keys)) {
    if (argc != 2 || std::string_view(argv[1]) != name) return;
    send_away(table, kSize);
    report(name, run(table, keys), table, kSize);
  };
  offer("neighbouring_bytes", neighbouring_bytes);
  offer("bytes_beside_atomics", bytes_beside_atomics);
  offer("by_mutex", by_mutex);
  offer("by_atomics", by_atomics);
  offer("openmp_reduction", openmp_reduction);
  offer("openmp_barrier", openmp_barrier);
  offer("openmp_atomic", openmp_atomic);
  offer("openmp_critical", openmp_critical);
}
