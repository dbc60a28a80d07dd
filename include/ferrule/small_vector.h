#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <span>
#include <type_traits>

namespace ferrule {

/// A vector of plain values that keeps up to `kInline` of them in place, so that shapes cost no allocation.
template <class T, size_t kInline = 6>
class SmallVector {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  using value_type = T;
  using iterator = T*;
  using const_iterator = const T*;

  SmallVector() = default;
  explicit SmallVector(size_t count, T value = T()) { resize(count, value); }
  SmallVector(std::initializer_list<T> values) : SmallVector(values.begin(), values.end()) {}
  SmallVector(std::span<const T> values) : SmallVector(values.begin(), values.end()) {}
  template <std::forward_iterator Iterator>
  SmallVector(Iterator first, Iterator last) {
    append(first, last);
  }
  SmallVector(const SmallVector& other) { append(other.begin(), other.end()); }
  SmallVector(SmallVector&& other) noexcept { take(other); }
  ~SmallVector() { release(); }

  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) {
      size_ = 0;
      append(other.begin(), other.end());
    }
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this != &other) {
      release();
      take(other);
    }
    return *this;
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  T* end() { return data_ + size_; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  T& operator[](size_t i) { return data_[i]; }
  const T& operator[](size_t i) const { return data_[i]; }
  T& front() { return data_[0]; }
  const T& front() const { return data_[0]; }
  T& back() { return data_[size_ - 1]; }
  const T& back() const { return data_[size_ - 1]; }

  void clear() { size_ = 0; }
  void pop_back() { --size_; }
  void push_back(T value) {
    reserve(size_ + 1);
    data_[size_++] = value;
  }
  void resize(size_t count, T value = T()) {
    reserve(count);
    for (size_t i = size_; i < count; ++i) data_[i] = value;
    size_ = count;
  }
  /// The range must not be part of this vector.
  template <std::forward_iterator Iterator>
  void append(Iterator first, Iterator last) {
    reserve(size_ + static_cast<size_t>(std::distance(first, last)));
    for (; first != last; ++first) data_[size_++] = static_cast<T>(*first);
  }
  void insert(const T* position, T value) {
    const auto index = position - data_;
    push_back(value);
    std::rotate(begin() + index, end() - 1, end());
  }
  void erase(const T* position) {
    for (auto i = static_cast<size_t>(position - data_) + 1; i < size_; ++i) data_[i - 1] = data_[i];
    --size_;
  }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  void reserve(size_t count) {
    if (count > capacity_) grow(std::max(count, 2 * capacity_));
  }
  [[gnu::noinline]] void grow(size_t capacity) {
    T* larger = new T[capacity];
    std::copy_n(data_, size_, larger);
    release();
    data_ = larger;
    capacity_ = capacity;
  }
  void release() {
    if (data_ != in_place_) delete[] data_;
  }
  void take(SmallVector& other) {
    std::copy_n(other.in_place_, kInline, in_place_);
    data_ = other.data_ == other.in_place_ ? in_place_ : other.data_;
    size_ = other.size_;
    capacity_ = other.capacity_;
    other.data_ = other.in_place_;
    other.size_ = 0;
    other.capacity_ = kInline;
  }

  T in_place_[kInline]{};
  T* data_ = in_place_;
  size_t size_ = 0;
  size_t capacity_ = kInline;
};

}  // namespace ferrule
