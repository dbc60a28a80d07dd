#pragma once

#include <list>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "ferrule/tensor.h"

namespace ferrule {

/// The pages of keys and values, who uses them, and an index of the texts that they hold. It knows nothing of what is
/// in a page. What nobody uses keeps its contents until its memory is wanted, the least recently used first.
///
/// A page has up to three blocks of memory, which are evicted separately: one for the layers that see the whole text,
/// one for those with a sliding window, and a snapshot of the recurrent state after its last token. The pages of a text
/// with an encoder follow a root, which holds the encoder's results.
class KvCache {
  struct Page;

 public:
  using Tensors = std::vector<Tensor>;

  struct Sizes {
    int64_t page_tokens;
    size_t page_bytes;
    size_t window_page_bytes = 0;
    size_t state_bytes = 0;  ///< Of one recurrent state.
    size_t limit = SIZE_MAX;
    /// Beyond this much, unused blocks are taken before more memory is.
    size_t most_kept_bytes = SIZE_MAX;
    /// An encoder's results count as no more than this.
    size_t most_encoded_bytes = SIZE_MAX;
    Device device{};  ///< Of the pages.
  };

  /// The pages of one text. It must be released before it is dropped.
  class BlockTable {
   public:
    /// The tokens whose keys and values are there.
    int64_t length() const { return length_; }
    /// How far an earlier text was the same. That may be beyond `length`, where no snapshot was kept.
    int64_t shared_length() const { return shared_length_; }
    bool is_empty() const { return pages_.empty() && !root_; }
    std::vector<std::byte*> addresses() const;
    /// Null for a block that has been let go.
    std::vector<std::byte*> window_addresses() const;
    /// Empty before the first token.
    const Tensors& state() const { return state_; }
    Tensors encoded() const;

   private:
    friend class KvCache;

    Page* root_ = nullptr;
    std::vector<Page*> pages_;
    int64_t length_ = 0;
    int64_t shared_length_ = 0;
    /// For each full page and then the one after, what names the text before it.
    std::vector<uint64_t> prefixes_;
    size_t window_start_ = 0;  // The first page whose window block it uses.
    Tensors state_;
    size_t state_bytes_ = 0;  // They count from the first `reserve` on.
  };

  explicit KvCache(const Sizes& sizes) : sizes_(sizes) {}
  KvCache(const KvCache&) = delete;
  KvCache& operator=(const KvCache&) = delete;

  const Sizes& sizes() const { return sizes_; }
  size_t bytes_in_use() const { return bytes_in_use_; }
  size_t bytes_held() const { return bytes_in_use_ + unused_bytes_; }
  /// Whether the table could be given room for so many tokens, with `more_bytes` to spare.
  bool has_room(const BlockTable& table, int64_t length, size_t more_bytes = 0) const;

  /// An encoder's inputs are given as `words`.
  bool has_encoded(std::span<const int64_t> words) const;
  /// Keeps the encoder's results if there is room. Returns the bytes that they count as.
  size_t add_encoded(std::span<const int64_t> words, Tensors results);

  /// The pages of the longest start of `tokens` that a text can go on from. Only texts of one `variant` match, and with
  /// the same encoder's inputs. Those are empty if there is no encoder, and must otherwise have been added.
  BlockTable reuse(uint16_t variant, std::span<const int64_t> words, std::span<const int64_t> tokens);
  /// Another table with the same contents. It is empty if there is no room for what the two cannot share.
  BlockTable fork(const BlockTable& table);
  /// It must have room.
  void reserve(BlockTable& table, int64_t length);
  /// Notes that the table now holds `tokens`, and lets other texts find its full pages.
  void commit(BlockTable& table, std::span<const int64_t> tokens, Tensors state);
  /// Keeps the recurrent state if the table ends with a full page, and there is room.
  void take_snapshot(const BlockTable& table);
  /// Lets go of the window blocks that end at or before a position.
  void slide_window(BlockTable& table, int64_t position);
  /// `tokens` starts with those that the table holds.
  void release(BlockTable& table, std::span<const int64_t> tokens);

 private:
  using Memory = std::shared_ptr<std::byte>;
  using Key = std::pair<uint64_t, std::vector<int64_t>>;
  using Index = std::map<Key, Page*>;

  struct Block {
    Page* page = nullptr;  // Null while it does not exist.
    size_t bytes = 0;
    Memory memory{};
    Tensors tensors{};
    int64_t users = 0;
    std::list<Block*>::iterator place{};
  };

  struct Page {
    Block whole;  // A page lasts as long as this does.
    Block window;
    Block snapshot;
    size_t window_start = 0;  // None of its tokens sees an earlier page through a window.
    /// A listed page is never written to.
    std::optional<Index::iterator> entry{};
    uint64_t name = 0;  // Of the text up to its end, while it is listed.
    std::list<Page>::iterator place{};
  };

  /// A page, and how many of its tokens a text shares.
  using Match = std::pair<Page*, int64_t>;

  bool can_take(size_t bytes) const { return bytes_in_use_ <= sizes_.limit && bytes <= sizes_.limit - bytes_in_use_; }
  /// Evicts as far as needed for so many more bytes. Returns memory of that size, if it has freed some.
  Memory make_room(size_t bytes);
  Memory evict(Block& block);
  /// The block then has one user.
  void create(Block& block, Page& page, size_t bytes, bool has_memory);
  Page& new_page();
  Page* acquire(size_t window_start);
  /// The page must be in use.
  Page* copy_of(const Page& page);
  void retain(Block& block);
  void let_go(Block& block);
  void unlist(Page& page);
  /// It takes the place, and the name, of any other page with this key.
  void list(Page& page, uint64_t prefix, std::span<const int64_t> tokens);
  void keep_snapshot(Page& page, Tensors state);
  Page* find(uint64_t prefix, std::span<const int64_t> tokens) const;
  /// The page after `prefix` that starts with the most of `tokens`.
  Match closest(uint64_t prefix, std::span<const int64_t> tokens) const;
  /// The same among those that a text can go on from, after the pages `before`.
  Match resumable(std::span<Page* const> before, uint64_t prefix, std::span<const int64_t> tokens) const;
  void resume(BlockTable& table, std::span<Page* const> before, Match last);

  Sizes sizes_;
  std::list<Page> pages_;
  std::list<Block*> unused_;  // The next to be taken is first.
  Index index_;
  size_t bytes_in_use_ = 0;
  size_t unused_bytes_ = 0;
  uint64_t last_name_ = 0;
};

}  // namespace ferrule
