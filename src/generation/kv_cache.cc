#include "generation/kv_cache.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>

#include "core/integer_math.h"

namespace ferrule {

struct KvCache::Page {
  Buffer memory;
  int64_t users = 0;
  /// A listed page is never written to.
  std::optional<Index::iterator> entry{};
  uint64_t name = 0;  // Of the text up to its end, while it is listed.
  std::list<Page*>::iterator place{};
};

std::vector<std::byte*> KvCache::BlockTable::addresses() const {
  std::vector<std::byte*> result(pages_.size());
  std::ranges::transform(pages_, result.begin(), [](const Page* page) { return page ? page->memory.data() : nullptr; });
  return result;
}

KvCache::KvCache(const Sizes& sizes) : sizes_(sizes) {}
KvCache::~KvCache() = default;

bool KvCache::has_room(const BlockTable& table, int64_t length) const {
  return can_acquire(ceil_div(length, sizes_.page_tokens) - std::ssize(table.pages_));
}

KvCache::Page* KvCache::acquire() {
  if (unused_.empty() || (unused_.front()->entry && page_count() < sizes_.most_kept_pages)) {
    auto page = std::make_unique<Page>(Page{Buffer::long_lived(sizes_.page_bytes), 1});
    return pages_.emplace_back(std::move(page)).get();
  }
  Page* const page = unused_.front();
  retain(page);
  unlist(page);
  return page;
}

KvCache::Page* KvCache::copy_of(Page* page) {
  retain(page);
  Page* const copy = can_acquire(1) ? acquire() : nullptr;
  if (copy) std::copy_n(page->memory.data(), sizes_.page_bytes, copy->memory.data());
  let_go(page);
  return copy;
}

void KvCache::retain(Page* page) {
  if (page->users++ == 0) unused_.erase(page->place);
}

void KvCache::let_go(Page* page) {
  if (page && --page->users == 0) page->place = unused_.insert(page->entry ? unused_.end() : unused_.begin(), page);
}

void KvCache::unlist(Page* page) {
  if (page->entry) index_.erase(*page->entry);
  page->entry.reset();
}

KvCache::Page* KvCache::list(Page* page, uint64_t prefix, std::span<const int64_t> tokens) {
  if (page->entry) return page;
  const auto [entry, is_new] = index_.try_emplace({prefix, {tokens.begin(), tokens.end()}}, page);
  if (is_new) {
    page->entry = entry;
    page->name = next_name_++;
  }
  return entry->second;
}

std::pair<KvCache::Page*, int64_t> KvCache::closest(uint64_t prefix, std::span<const int64_t> tokens) const {
  std::pair<Page*, int64_t> best{nullptr, 0};
  const auto consider = [&](const Index::value_type& entry) {
    const int64_t shared = std::ranges::mismatch(tokens, entry.first.second).in1 - tokens.begin();
    if (entry.first.first == prefix && shared > best.second) best = {entry.second, shared};
  };
  const auto next = index_.lower_bound({prefix, {tokens.begin(), tokens.end()}});
  if (next != index_.begin()) consider(*std::prev(next));
  if (next != index_.end()) consider(*next);
  return best;
}

KvCache::BlockTable KvCache::reuse(uint32_t variant, std::span<const int64_t> tokens) {
  BlockTable table;
  table.prefixes_ = {variant};
  while (true) {
    const std::span<const int64_t> rest = tokens.subspan(table.length_);
    auto [page, shared] = closest(table.prefixes_.back(), rest.first(std::min(std::ssize(rest), sizes_.page_tokens)));
    if (page == nullptr) return table;
    if (shared == sizes_.page_tokens) {
      retain(page);
      table.prefixes_.push_back(page->name);
    } else if (page->users == 0 && shared == std::ssize(page->entry.value()->first.second)) {
      retain(page);  // The text only goes on, so the page can too.
      unlist(page);
    } else if (page = copy_of(page); page == nullptr) {
      return table;
    }
    table.pages_.push_back(page);
    table.length_ += shared;
    if (shared < sizes_.page_tokens) return table;
  }
}

KvCache::BlockTable KvCache::fork(const BlockTable& table) {
  BlockTable twin = table;
  const int64_t full = table.length_ / sizes_.page_tokens;
  const bool ends_in_part = table.length_ % sizes_.page_tokens != 0;
  Page* const copy = ends_in_part ? copy_of(table.pages_[full]) : nullptr;
  if (ends_in_part && copy == nullptr) return {};
  twin.pages_.resize(full);
  for (Page* page : twin.pages_) {
    if (page) retain(page);
  }
  if (copy) twin.pages_.push_back(copy);
  return twin;
}

void KvCache::reserve(BlockTable& table, int64_t length) {
  while (std::ssize(table.pages_) * sizes_.page_tokens < length) table.pages_.push_back(acquire());
}

void KvCache::commit(BlockTable& table, std::span<const int64_t> tokens) {
  table.length_ = std::ssize(tokens);
  for (int64_t page = std::ssize(table.prefixes_) - 1; (page + 1) * sizes_.page_tokens <= table.length_; ++page) {
    table.prefixes_.push_back(
        list(table.pages_[page], table.prefixes_.back(), tokens.subspan(page * sizes_.page_tokens, sizes_.page_tokens))
            ->name);
  }
}

void KvCache::drop_before(BlockTable& table, int64_t position) {
  while (std::cmp_less(table.dropped_, std::min(position, table.length_) / sizes_.page_tokens))
    let_go(std::exchange(table.pages_[table.dropped_++], nullptr));
}

void KvCache::release(BlockTable& table, std::span<const int64_t> tokens) {
  if (const int64_t rest = table.length_ % sizes_.page_tokens; rest > 0)
    list(table.pages_[table.length_ / sizes_.page_tokens], table.prefixes_.back(),
         tokens.subspan(table.length_ - rest, rest));
  // The end of a text is the least likely to be shared, and is of no use without its start.
  for (Page* page : std::views::reverse(table.pages_)) let_go(page);
  table = {};
}

}  // namespace ferrule
