#pragma once

#include "client/daemon/workers/conversation.h"
#include "client/daemon/workers/worker_pool.h"
#include "client/shared/caretaker.h"

namespace far::shared {

/// fard's part in shared regions. It must last until the process exits.
class Service {
 public:
  /// The workers must be open.
  Service(WorkerPool& pool, const StoreOptions& store, const std::filesystem::path& key_file);

  /// Its RegionRequest is still unread.
  void admit(Caller caller);
  std::optional<std::string> why_not_drain(const std::string& node);
  /// Also of a drain that another host, or an earlier fard, began.
  void undo_drain(const std::string& node);

 private:
  std::vector<NodeStatus> ask_for_nodes();
  void on_change(const Survey& survey);

  WorkerPool& pool_;
  ConversationThreads threads_;
  /// For the regions that this host's users own. Only on_change() uses it.
  std::map<Account*, Bill> bills_;
  Catalog catalog_;
  Caretaker caretaker_{catalog_};
};

}  // namespace far::shared
