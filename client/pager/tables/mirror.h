#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "client/pager/tables/accounts.h"
#include "client/pager/tables/records.h"

namespace far {

/// The numbers of one process's records in the state directory.
struct SavedRecords {
  std::uint32_t process = 0;
  std::vector<std::uint32_t> regions;
  std::vector<std::uint32_t> chunks;
  std::vector<std::uint32_t> links;

  /// Its own chunks, and those that its links name.
  std::vector<std::uint32_t> all_chunks(const Tables& tables) const;
};

/// The one record of a chunk that processes share. It is made for the first copy that needs it.
struct SharedRecord {
  std::optional<std::uint32_t> number;
  /// What it adds to the checksum of each.
  std::uint64_t sum = 0;
};

/// Sorts the records by the processes that they claim to be of. Records of no process are left out.
std::map<ProcessId, SavedRecords> find_saved(const Tables& tables);
/// Whether they are as a Mirror left them, at whichever instruction it was killed.
bool is_intact(const Tables& tables, const SavedRecords& records);

/// Holds a process's record and journal, and copies them, its regions and its slots to the state
/// directory for the next daemon. This daemon works from its own memory and never reads the copy
/// back, so damage there cannot mislead it.
///
/// A checksum adds up a hash of every part of the copy. A change is one store, and the sums from
/// before and after it both stand while it is made.
///
/// No call fails for lack of room. The whole copy is given up instead, until save() finds room,
/// and only the process's stub remains.
class Mirror {
  struct EndEdit {
    Mirror* mirror;
    void operator()(ProcessRecord*) const { mirror->write_record(); }
  };

 public:
  Mirror(Tables& tables, ProcessId id, Account& account)
      : tables_(tables), id_(id), account_(account), bill_(account) {}

  bool is_saved() const { return saved_ != nullptr; }
  /// What a copy with so many regions and chunks takes of its user's share.
  static std::uint64_t bytes_for(std::size_t regions, std::size_t chunks) {
    return sizeof(SavedProcess) + regions * sizeof(RegionRecord) + chunks * sizeof(ChunkRecord);
  }
  /// Makes the copy, if there is room. `fill` must add that many regions and chunks, and the slots.
  void save(std::size_t regions, std::size_t chunks, const std::function<void()>& fill);
  /// Goes on with an intact copy from the last daemon.
  void adopt(const SavedRecords& records);
  /// The process has ended.
  void erase();

  /// How often regions and slots have changed. It tells a copy from an earlier one, however intact.
  std::uint64_t age() const { return age_; }

  const ProcessRecord& record() const { return record_; }
  /// Leave to change the record. The copy gets all the changes at once, when this ends.
  using Edit = std::unique_ptr<ProcessRecord, EndEdit>;
  Edit edit() { return Edit(&record_, {this}); }

  std::span<const UserfaultMessage> journal() const { return {journal_.data(), kGateIndex}; }
  const UserfaultMessage& gate_event() const { return journal_[kGateIndex]; }
  /// Lets `read(std::span<UserfaultMessage>)` fill up to `most` free entries from `first` on, and
  /// returns its count. The kernel hands each event over once, so it writes straight into the copy.
  template <typename Read>
  Result<std::size_t> receive(std::size_t first, std::size_t most, Read read) {
    Result<std::size_t> count = read(open_journal(first, most));
    if (is_saved()) close_journal(first, count.ok() ? *count : 0);
    return count;
  }
  void set_kind(std::size_t index, UserfaultMessage::Kind kind);
  void set_remap_length(std::size_t index, Pages length) {
    set_last_word(index, to_bytes(length).count);
  }
  void set_child_identity(std::size_t index, std::uint64_t identity) {
    set_last_word(index, identity);
  }

  void add_region(const Region& region);
  /// Only the end or the traits may differ, and not both.
  void change_region(const Region& before, const Region& after);
  void remove_region(const Region& region);

  void add_chunk(PageNumber first);
  void change_slot(PageNumber page, Slot before, Slot after);
  /// It must have no slots left.
  void remove_chunk(PageNumber first);

  /// Writes a shared chunk's slots.
  using Fill = std::function<void(std::span<Slot>)>;
  void add_link(PageNumber first, SharedRecord& shared, const Fill& fill);
  /// Puts a chunk of its own, with the same slots, in place of a link.
  void unshare_chunk(PageNumber first, const Fill& fill);
  void remove_link(PageNumber first, const SharedRecord& shared);
  SharedRecord recover_shared(std::uint32_t number) const;
  /// No link may name it any more.
  void remove_shared(const SharedRecord& shared);

 private:
  /// Record numbers, by the first page.
  using Numbers = std::unordered_map<std::uint64_t, std::uint32_t>;

  template <typename Word>
  void commit(Word& word, std::type_identity_t<Word> value, std::uint64_t change_of_sum);
  /// Returns is_saved().
  bool count_change();
  /// Null if there is no copy, or if it has just been given up.
  template <typename Record>
  Record* allocate(RecordFile<Record>& file, Numbers& numbers, PageNumber first);
  void drop_copy();
  void give_up_copy();
  void write_record();
  void set_last_word(std::size_t index, std::uint64_t word);
  void write_stub(bool lacks_room);
  std::span<UserfaultMessage> open_journal(std::size_t first, std::size_t most);
  void close_journal(std::size_t first, std::size_t count);
  void update_bill();

  Tables& tables_;
  ProcessId id_;
  Account& account_;
  Bill bill_;
  ProcessRecord record_{};
  Journal journal_{};

  std::uint64_t age_ = 0;
  bool has_stub_ = false;
  SavedProcess* saved_ = nullptr;
  std::uint32_t number_ = 0;
  Numbers regions_;
  Numbers chunks_;
  Numbers links_;
  // As they were last written to the copy.
  std::uint64_t sum_ = 0;
  std::uint64_t record_hash_ = 0;
  std::uint32_t current_ = 0;
  SavedProcess::Window window_{};
};

}  // namespace far
