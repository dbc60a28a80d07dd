#pragma once

#include <list>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "core/buffer.h"

namespace ferrule {

/// The pages of keys and values, who uses them, and an index of the texts that they hold. It knows nothing of what is
/// in a page. A page that nobody uses keeps its contents until its memory is wanted, the least recently used first.
class KvCache {
 public:
  struct Page;

  struct Sizes {
    int64_t page_tokens;
    size_t page_bytes;
    int64_t most_pages;
    /// Beyond this many, unused pages are taken before more memory is.
    int64_t most_kept_pages;
  };

  /// The pages of one text. It must be released before it is dropped.
  class BlockTable {
   public:
    /// The tokens whose keys and values are there.
    int64_t length() const { return length_; }
    bool is_empty() const { return pages_.empty(); }
    /// Null for a page that has been let go.
    std::vector<std::byte*> addresses() const;

   private:
    friend class KvCache;

    std::vector<Page*> pages_;
    int64_t length_ = 0;
    /// For each full page and then the one after, what names the text before it.
    std::vector<uint64_t> prefixes_;
    size_t dropped_ = 0;
  };

  explicit KvCache(const Sizes& sizes);
  KvCache(const KvCache&) = delete;
  KvCache& operator=(const KvCache&) = delete;
  ~KvCache();

  const Sizes& sizes() const { return sizes_; }
  int64_t pages_in_use() const { return page_count() - std::ssize(unused_); }
  int64_t page_count() const { return std::ssize(pages_); }
  /// Whether the table could be given room for so many tokens.
  bool has_room(const BlockTable& table, int64_t length) const;

  /// The pages of the longest start of `tokens` that is there. Only texts of one `variant` match.
  BlockTable reuse(uint32_t variant, std::span<const int64_t> tokens);
  /// Another table with the same contents. It is empty if there is no room to copy a last page that is not full.
  BlockTable fork(const BlockTable& table);
  /// It must have room.
  void reserve(BlockTable& table, int64_t length);
  /// Notes that the table now holds `tokens`, and lets other texts find its full pages.
  void commit(BlockTable& table, std::span<const int64_t> tokens);
  /// Lets go of the pages that end at or before a position.
  void drop_before(BlockTable& table, int64_t position);
  /// `tokens` starts with those that the table holds.
  void release(BlockTable& table, std::span<const int64_t> tokens);

 private:
  using Key = std::pair<uint64_t, std::vector<int64_t>>;
  using Index = std::map<Key, Page*>;

  bool can_acquire(int64_t count) const { return pages_in_use() + count <= sizes_.most_pages; }
  Page* acquire();
  Page* copy_of(Page* page);
  void retain(Page* page);
  void let_go(Page* page);
  void unlist(Page* page);
  /// Returns the page that has this key, which may be another.
  Page* list(Page* page, uint64_t prefix, std::span<const int64_t> tokens);
  /// The page after `prefix` that starts with the most of `tokens`, and how many those are.
  std::pair<Page*, int64_t> closest(uint64_t prefix, std::span<const int64_t> tokens) const;

  Sizes sizes_;
  std::vector<std::unique_ptr<Page>> pages_;
  std::list<Page*> unused_;  // The next to be taken is first.
  Index index_;
  uint64_t next_name_ = uint64_t{1} << 32;  // Those below are the variants.
};

}  // namespace ferrule
