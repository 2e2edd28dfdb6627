#!/bin/bash
# Usage: redis.sh MIB. Fills Redis, changes it during BGSAVE, reloads the dump, and prints digests.
set -euo pipefail

keys=$(($1 * 1024 / 16))
rm -f dump.rdb
# The delay makes the save last long enough for the writes to overlap it.
redis-server --port 0 --unixsocket redis.sock --save '' --enable-debug-command local \
  --rdbcompression no --rdb-key-save-delay 300 >redis.log &

ask() { redis-cli -e -s redis.sock "$@"; }
persistence_says() { [[ $(ask info persistence) == *"$1"* ]]; }

# write FIRST STEP VERSION
write() {
  ask eval "for i = $1, $keys, $2 do
      local word = redis.sha1hex(i .. ':$3')
      redis.call('set', 'text:' .. i, string.rep(word, 200 + (i + $3) % 320))
      redis.call('hset', 'hash:' .. i % 100, i, word)
    end" 0 >/dev/null
}

until ask ping &>/dev/null; do
  kill -0 $!
  sleep 0.05
done
write 1 1 0
echo "before $(ask debug digest)"
ask bgsave >/dev/null
write 1 200 1
persistence_says rdb_bgsave_in_progress:1
write 2 5 2
until persistence_says rdb_bgsave_in_progress:0; do sleep 0.1; done
persistence_says rdb_last_bgsave_status:ok
echo "changed $(ask debug digest)"
ask debug reload nosave >/dev/null
echo "reloaded $(ask debug digest)"
ask shutdown nosave
wait $!
