#pragma once

#include "runahead/explorer.h"
#include "tests/runahead/own_pages.h"
#include "tests/runahead/subjects.h"

namespace far::runahead::test {

using subjects::Word;
using Code = std::vector<std::uint8_t>;
/// Places of pages in a Program's table.
using Places = std::vector<std::size_t>;

inline constexpr std::size_t kWordsInPage = kPageSize / sizeof(Word);

/// A thread that is about to call a function, and a table whose pages are all missing.
class Program {
 public:
  static constexpr std::size_t kPages = 64;

  Program() {
    for (std::size_t place = 0; place < kPages; ++place) pages.hidden.insert(page_of(page(place)));
  }

  Word* page(std::size_t place) { return &table_->words[place * kWordsInPage]; }
  Word* table() { return page(0); }
  void show(const Places& places) {
    for (const std::size_t place : places) pages.hidden.erase(page_of(page(place)));
  }

  /// The pages that the first pass of a new run names.
  Places run(auto* function, auto... arguments) {
    const std::array<Word, 3> words{word_of(arguments)...};
    Registers& registers = request.registers;
    registers.general[rdi] = words[0];
    registers.general[rsi] = words[1];
    registers.general[rdx] = words[2];
    registers.general[rsp] = word_of(&stack_.back());
    registers.instruction = word_of(function);
    ++request.run;
    request.pass = 0;
    return explore();
  }
  Places next_pass() {
    ++request.pass;
    return explore();
  }

  OwnPages pages;
  Explorer explorer{pages};
  Request request{.most_pages = 100, .most_steps = 10'000'000};
  // Of the latest pass.
  std::vector<std::uint64_t> instructions;
  bool leads_on = false;

 private:
  struct alignas(kPageSize) Table {
    std::array<Word, kPages * kWordsInPage> words{};
  };

  Places explore() {
    Places named;
    instructions.clear();
    const Ending ending = explorer.run(request, [&](const Miss& miss) {
      named.push_back((miss.page - page_of(table())).count);
      instructions.push_back(miss.instruction);
    });
    leads_on = ending.leads_on != 0;
    return named;
  }

  std::unique_ptr<Table> table_ = std::make_unique<Table>();
  std::vector<Word> stack_ = std::vector<Word>(1024);
};

inline std::vector<Word> indexes_in(const Places& places) {
  std::vector<Word> indexes;
  for (const std::size_t place : places) indexes.push_back(place * kWordsInPage + place);
  return indexes;
}

/// No two in a row are neighbours, so that they are no scan.
inline Places scattered(std::size_t count) {
  Places places;
  for (std::size_t each = 0; each < count; ++each) places.push_back(each * 23 % Program::kPages);
  return places;
}

}  // namespace far::runahead::test
