// What a node itself enforces about a shared region, against a host that skips fard's checks.

#include "proto/manifest.h"
#include "proto/regions.grpc.pb.h"
#include "tests/memnode/certificates.h"
#include "tests/memnode/running_node.h"
#include "tests/support/catch.h"

namespace far::testing {
namespace {

using Calls = v1::Regions::Stub;

constexpr const char* kId = "sixteen letters!";
constexpr std::uint32_t kOwner = 1000;
constexpr std::uint32_t kReader = 1001;

/// A host, with a session.
class Member : public Host {
 public:
  Member(const RunningNode& node, std::uint64_t id, const TlsIdentity& identity)
      : Host(node, id, identity), calls_(node.channel(identity)) {
    REQUIRE(open() == grpc::OK);
  }

  template <typename Request, typename Reply>
  grpc::StatusCode ask(grpc::Status (Calls::*method)(grpc::ClientContext*, const Request&, Reply*),
                       const Request& request) {
    grpc::ClientContext context;
    Reply reply;
    return (calls_.*method)(&context, request, &reply).error_code();
  }

  grpc::StatusCode write(const std::string& content) {
    v1::WriteRequest request;
    request.set_id(kId);
    request.set_content(content);
    return ask(&Calls::Write, request);
  }

  /// Tries both ways to the first page, which must agree. The loan is slab 1.
  grpc::StatusCode read_as(std::uint32_t user) {
    v1::ReadRequest copy;
    copy.set_id(kId);
    copy.set_size_bytes(kPageSize);
    copy.mutable_asker()->set_user(user);
    v1::BorrowRequest loan;
    loan.set_slab_id(1);
    loan.set_region(kId);
    loan.set_pages(1);
    loan.mutable_asker()->set_user(user);
    const grpc::StatusCode code = borrow(loan);
    REQUIRE(ask(&Calls::Read, copy) == code);
    return code;
  }

  grpc::StatusCode remove_as(std::uint32_t user) {
    v1::RemoveRequest request;
    request.mutable_tombstone()->set_id(kId);
    request.mutable_asker()->set_user(user);
    return ask(&Calls::Remove, request);
  }

 private:
  Calls calls_;
};

/// The owner has staged a region of one page, which admits one more host and user.
struct Staged {
  Staged() {
    manifest.set_version(shared::kFormat);
    manifest.set_id(kId);
    manifest.set_name("data");
    manifest.set_size_bytes(kPageSize);
    manifest.set_owner_host("owner");
    manifest.set_owner_user(kOwner);
    manifest.add_hosts("reader");
    manifest.add_users(kReader);
    v1::StageRequest request;
    request.mutable_manifest()->set_manifest(manifest.SerializeAsString());
    request.add_parts(0);
    REQUIRE(owner.ask(&Calls::Stage, request) == grpc::OK);
  }

  grpc::StatusCode seal() {
    manifest.set_hashes(shared::Sha256::of(page + tag) + shared::Sha256::of(tag));
    v1::SignedManifest sealed;
    sealed.set_manifest(manifest.SerializeAsString());
    return owner.ask(&Calls::Seal, sealed);
  }

  std::string page = std::string(kPageSize, 'p');
  std::string tag = std::string(sizeof(shared::Tag), 't');
  Certificates certificates;
  RunningNode node{{certificates.node_flag()}};
  Member owner{node, 1, certificates.host("owner")};
  Member reader{node, 2, certificates.host("reader")};
  Member other{node, 3, certificates.host("other")};
  v1::Manifest manifest;
};

TEST_CASE_METHOD(Staged, "a node lends a region only to its hosts and users, and only to read") {
  REQUIRE(owner.write(page + tag) == grpc::OK);
  CHECK(reader.read_as(kReader) == grpc::OUT_OF_RANGE);
  REQUIRE(seal() == grpc::OK);

  CHECK(other.read_as(kReader) == grpc::PERMISSION_DENIED);
  CHECK_FALSE(other.read_page(1));
  CHECK(reader.read_as(kReader + 1) == grpc::PERMISSION_DENIED);
  CHECK_FALSE(reader.read_page(1));
  for (Member* member : {&reader, &owner}) {
    REQUIRE(member->read_as(kReader) == grpc::OK);
    CHECK_FALSE(member->write_page(1, 'x'));
    CHECK(member->write(page) == grpc::OUT_OF_RANGE);
    CHECK(member->read_page(1) == page);
  }

  CHECK(other.remove_as(kOwner) == grpc::PERMISSION_DENIED);
  CHECK(reader.remove_as(kReader) == grpc::PERMISSION_DENIED);
  CHECK(reader.remove_as(kOwner) == grpc::OK);
  CHECK(reader.read_page(1) == page);
}

TEST_CASE_METHOD(Staged, "a node seals only what was staged, whole and as its writer hashed it") {
  CHECK(reader.write(page + tag) == grpc::OUT_OF_RANGE);
  CHECK(owner.write(page + tag + "x") == grpc::INVALID_ARGUMENT);
  SECTION("unfinished") { REQUIRE(owner.write(page) == grpc::OK); }
  SECTION("damaged") { REQUIRE(owner.write(tag + page) == grpc::OK); }
  SECTION("with other readers") {
    REQUIRE(owner.write(page + tag) == grpc::OK);
    manifest.clear_hosts();
  }
  CHECK(seal() == grpc::INVALID_ARGUMENT);
  CHECK(reader.read_as(kReader) == grpc::OUT_OF_RANGE);
}

}  // namespace
}  // namespace far::testing
