#pragma once

#include <cstddef>
#include <vector>

namespace far::transport {

/// First in, first out. It allocates only when it is longer than ever before; its user bounds it.
template <typename T>
class Queue {
 public:
  bool empty() const { return size_ == 0; }
  std::size_t size() const { return size_; }
  T& operator[](std::size_t index) { return items_[position(index)]; }
  const T& operator[](std::size_t index) const { return items_[position(index)]; }
  T& front() { return (*this)[0]; }
  T& back() { return (*this)[size_ - 1]; }
  void clear() { size_ = 0; }

  void push(const T& item) {
    if (size_ == items_.size()) grow();
    (*this)[size_++] = item;
  }

  T pop() {
    const T item = front();
    // Starting over keeps a short queue in the same cache lines.
    first_ = --size_ == 0 ? 0 : position(1);
    return item;
  }

  template <typename Predicate>
  void erase_if(Predicate unwanted) {
    std::size_t kept = 0;
    for (std::size_t index = 0; index < size_; ++index) {
      if (!unwanted((*this)[index])) (*this)[kept++] = (*this)[index];
    }
    size_ = kept;
  }

 private:
  std::size_t position(std::size_t index) const { return (first_ + index) & (items_.size() - 1); }

  void grow() {
    std::vector<T> larger(items_.size() * 2);
    for (std::size_t index = 0; index < size_; ++index) larger[index] = (*this)[index];
    items_.swap(larger);
    first_ = 0;
  }

  std::vector<T> items_ = std::vector<T>(64);
  std::size_t first_ = 0;
  std::size_t size_ = 0;
};

}  // namespace far::transport
