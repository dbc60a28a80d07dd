#include "generation/kv_cache.h"

#include <algorithm>
#include <utility>

#include "core/device_driver.h"
#include "core/integer_math.h"

namespace ferrule {
namespace {

// The prefix under which roots are listed. No text has it as its name.
constexpr uint64_t kOfRoots = UINT64_MAX;
// Names are so far apart that each root can have its variants.
constexpr uint64_t kMostVariants = uint64_t{1} << 16;

}  // namespace

std::vector<std::byte*> KvCache::BlockTable::addresses() const {
  std::vector<std::byte*> result(pages_.size());
  std::ranges::transform(pages_, result.begin(), [](const Page* page) { return page->whole.memory.get(); });
  return result;
}

std::vector<std::byte*> KvCache::BlockTable::window_addresses() const {
  std::vector<std::byte*> result(pages_.size());
  for (size_t i = window_start_; i < pages_.size(); ++i) result[i] = pages_[i]->window.memory.get();
  return result;
}

KvCache::Tensors KvCache::BlockTable::encoded() const { return root_ ? root_->whole.tensors : Tensors(); }

bool KvCache::has_room(const BlockTable& table, int64_t length, size_t more_bytes) const {
  const size_t pages = std::max<int64_t>(ceil_div(length, sizes_.page_tokens) - std::ssize(table.pages_), 0);
  return can_take(pages * (sizes_.page_bytes + sizes_.window_page_bytes) + sizes_.state_bytes - table.state_bytes_ +
                  more_bytes);
}

// Nobody can find a page that is not listed, so its memory is taken even where there is room for more.
KvCache::Memory KvCache::make_room(size_t bytes) {
  Memory spare;
  while (!unused_.empty() &&
         (bytes_held() + bytes > sizes_.most_kept_bytes || (!spare && !unused_.front()->page->entry))) {
    const bool suits = unused_.front()->bytes == bytes;
    Memory freed = evict(*unused_.front());
    if (suits) spare = std::move(freed);
  }
  return spare;
}

KvCache::Memory KvCache::evict(Block& block) {
  if (block.page == nullptr) return {};
  Page& page = *block.page;
  unused_.erase(block.place);
  unused_bytes_ -= block.bytes;
  Memory memory = std::exchange(block, {}).memory;
  if (&block == &page.whole) {
    evict(page.window);
    unlist(page);
    pages_.erase(page.place);
  }
  return memory;
}

void KvCache::create(Block& block, Page& page, size_t bytes, bool has_memory) {
  Memory memory = bytes > 0 ? make_room(bytes) : Memory();
  if (has_memory && bytes > 0)
    block.memory = memory ? std::move(memory) : DeviceDriver::of(sizes_.device).allocate(bytes);
  block.page = &page;
  block.bytes = bytes;
  block.users = 1;
  bytes_in_use_ += bytes;
}

KvCache::Page& KvCache::new_page() {
  const auto place = pages_.emplace(pages_.end());
  place->place = place;
  return *place;
}

KvCache::Page* KvCache::acquire(size_t window_start) {
  Page& page = new_page();
  page.window_start = window_start;
  create(page.whole, page, sizes_.page_bytes, /*has_memory=*/true);
  try {
    if (sizes_.window_page_bytes > 0) create(page.window, page, sizes_.window_page_bytes, /*has_memory=*/true);
  } catch (...) {
    let_go(page.whole);
    throw;
  }
  return &page;
}

KvCache::Page* KvCache::copy_of(const Page& page) {
  if (!can_take(sizes_.page_bytes + sizes_.window_page_bytes)) return nullptr;
  Page* const copy = acquire(page.window_start);
  for (const auto member : {&Page::whole, &Page::window}) {
    const Block& source = page.*member;
    std::byte* const target = (copy->*member).memory.get();
    if (sizes_.device.is_cpu()) {
      std::copy_n(source.memory.get(), source.bytes, target);
    } else {
      // The next step waits for this queue.
      DeviceDriver::of(sizes_.device)
          .default_queue()
          ->copy(Queue::Direction::kWithinDevice, target, source.memory.get(), source.bytes);
    }
  }
  return copy;
}

void KvCache::retain(Block& block) {
  if (block.page == nullptr || block.users++ > 0) return;
  unused_.erase(block.place);
  unused_bytes_ -= block.bytes;
  bytes_in_use_ += block.bytes;
}

void KvCache::let_go(Block& block) {
  if (block.page == nullptr || --block.users > 0) return;
  block.place = unused_.insert(block.page->entry ? unused_.end() : unused_.begin(), &block);
  bytes_in_use_ -= block.bytes;
  unused_bytes_ += block.bytes;
}

void KvCache::unlist(Page& page) {
  if (page.entry) index_.erase(*page.entry);
  page.entry.reset();
  evict(page.snapshot);
}

// The other page may have lost its window block, which is then why the text was computed again.
void KvCache::list(Page& page, uint64_t prefix, std::span<const int64_t> tokens) {
  const auto [entry, is_new] = index_.try_emplace({prefix, {tokens.begin(), tokens.end()}}, &page);
  Page& other = *std::exchange(entry->second, &page);
  page.entry = entry;
  page.name = is_new ? ++last_name_ * kMostVariants : other.name;
  if (&other == &page) return;
  other.entry.reset();
  Tensors snapshot = std::move(other.snapshot.tensors);
  evict(other.whole.users == 0 ? other.whole : other.snapshot);
  keep_snapshot(page, std::move(snapshot));
}

void KvCache::keep_snapshot(Page& page, Tensors state) {
  if (state.empty() || !page.entry) return;
  evict(page.snapshot);
  if (bytes_in_use_ + sizes_.state_bytes > sizes_.most_kept_bytes) return;
  create(page.snapshot, page, sizes_.state_bytes, /*has_memory=*/false);
  page.snapshot.tensors = std::move(state);
  let_go(page.snapshot);
}

KvCache::Page* KvCache::find(uint64_t prefix, std::span<const int64_t> tokens) const {
  const auto entry = index_.find({prefix, {tokens.begin(), tokens.end()}});
  return entry == index_.end() ? nullptr : entry->second;
}

bool KvCache::has_encoded(std::span<const int64_t> words) const { return find(kOfRoots, words) != nullptr; }

size_t KvCache::add_encoded(std::span<const int64_t> words, Tensors results) {
  size_t bytes = words.size_bytes();
  for (const Tensor& result : results) bytes += result.byte_size();
  bytes = std::min(bytes, sizes_.most_encoded_bytes);
  if (!can_take(bytes)) return bytes;
  Page& root = new_page();
  create(root.whole, root, bytes, /*has_memory=*/false);
  root.whole.tensors = std::move(results);
  list(root, kOfRoots, words);
  let_go(root.whole);
  return bytes;
}

KvCache::Match KvCache::closest(uint64_t prefix, std::span<const int64_t> tokens) const {
  Match best{nullptr, 0};
  const auto consider = [&](const Index::value_type& entry) {
    const int64_t shared = std::ranges::mismatch(tokens, entry.first.second).in1 - tokens.begin();
    if (entry.first.first == prefix && shared > best.second) best = {entry.second, shared};
  };
  const auto next = index_.lower_bound({prefix, {tokens.begin(), tokens.end()}});
  if (next != index_.begin()) consider(*std::prev(next));
  if (next != index_.end()) consider(*next);
  return best;
}

KvCache::Match KvCache::resumable(std::span<Page* const> before, uint64_t prefix,
                                  std::span<const int64_t> tokens) const {
  auto [page, shared] = closest(prefix, tokens);
  for (; sizes_.state_bytes > 0 && shared > 0; --shared) {
    page = find(prefix, tokens.first(shared));
    if (page && page->snapshot.page) break;
  }
  if (shared == 0 || page == nullptr) return {};
  const auto has_window = [&](const Page* each) { return sizes_.window_page_bytes == 0 || each->window.page; };
  const bool is_whole = has_window(page) && std::ranges::all_of(before.subspan(page->window_start), has_window);
  return is_whole ? Match{page, shared} : Match{};
}

void KvCache::resume(BlockTable& table, std::span<Page* const> before, Match last) {
  const auto [page, shared] = last;
  const bool has_other_users = page->whole.users > 0;
  table.pages_.assign(before.begin(), before.end());
  table.pages_.push_back(page);
  table.window_start_ = page->window_start;
  table.state_ = page->snapshot.tensors;
  for (size_t i = 0; i < table.pages_.size(); ++i) {
    retain(table.pages_[i]->whole);
    if (i >= table.window_start_) retain(table.pages_[i]->window);
    if (i < before.size() || shared == sizes_.page_tokens) table.prefixes_.push_back(table.pages_[i]->name);
  }
  table.length_ = std::ssize(before) * sizes_.page_tokens + shared;
  keep_snapshot(*page, table.state_);  // It has just been used.
  if (shared == sizes_.page_tokens) return;
  // If the text only goes on, the page can too. With no room for a copy, its further tokens are given up.
  const bool goes_on = !has_other_users && page->entry && shared == std::ssize((*page->entry)->first.second);
  Page* const copy = goes_on ? nullptr : copy_of(*page);
  if (!copy && !has_other_users) return unlist(*page);
  let_go(page->whole);
  let_go(page->window);
  table.pages_.pop_back();
  if (copy) return table.pages_.push_back(copy);
  table.length_ -= shared;  // The page is a full one, so there was no snapshot.
}

KvCache::BlockTable KvCache::reuse(uint16_t variant, std::span<const int64_t> words, std::span<const int64_t> tokens) {
  BlockTable table;
  table.root_ = words.empty() ? nullptr : find(kOfRoots, words);
  if (table.root_) retain(table.root_->whole);
  table.prefixes_ = {(table.root_ ? table.root_->name : 0) + variant};
  const auto tokens_of_page = [&](size_t index) {
    const std::span<const int64_t> rest = tokens.subspan(index * sizes_.page_tokens);
    return rest.first(std::min<int64_t>(std::ssize(rest), sizes_.page_tokens));
  };
  std::vector<Page*> chain;
  const auto prefix = [&] { return chain.empty() ? table.prefixes_.front() : chain.back()->name; };
  while (true) {
    const auto [page, shared] = closest(prefix(), tokens_of_page(chain.size()));
    table.shared_length_ += shared;
    if (shared < sizes_.page_tokens) break;
    chain.push_back(page);
  }
  for (;; chain.pop_back()) {
    const Match last = resumable(chain, prefix(), tokens_of_page(chain.size()));
    if (last.first) resume(table, chain, last);
    if (last.first || chain.empty()) return table;
  }
}

KvCache::BlockTable KvCache::fork(const BlockTable& table) {
  const size_t full = table.length_ / sizes_.page_tokens;
  const int64_t rest = table.length_ % sizes_.page_tokens;
  if (!has_room({}, rest)) return {};
  BlockTable twin = table;
  twin.pages_.resize(full);
  if (rest > 0) twin.pages_.push_back(copy_of(*table.pages_[full]));
  if (twin.root_) retain(twin.root_->whole);
  for (size_t i = 0; i < full; ++i) {
    retain(twin.pages_[i]->whole);
    if (i >= twin.window_start_) retain(twin.pages_[i]->window);
  }
  twin.state_bytes_ = 0;
  if (!twin.is_empty()) reserve(twin, twin.length_);
  return twin;
}

void KvCache::reserve(BlockTable& table, int64_t length) {
  if (table.state_bytes_ < sizes_.state_bytes) {
    make_room(sizes_.state_bytes);
    bytes_in_use_ += table.state_bytes_ = sizes_.state_bytes;
  }
  while (std::ssize(table.pages_) * sizes_.page_tokens < length) table.pages_.push_back(acquire(table.window_start_));
}

void KvCache::commit(BlockTable& table, std::span<const int64_t> tokens, Tensors state) {
  table.length_ = std::ssize(tokens);
  table.state_ = std::move(state);
  for (int64_t i = std::ssize(table.prefixes_) - 1; (i + 1) * sizes_.page_tokens <= table.length_; ++i) {
    list(*table.pages_[i], table.prefixes_.back(), tokens.subspan(i * sizes_.page_tokens, sizes_.page_tokens));
    table.prefixes_.push_back(table.pages_[i]->name);
  }
}

void KvCache::take_snapshot(const BlockTable& table) {
  if (table.length_ > 0 && table.length_ % sizes_.page_tokens == 0)
    keep_snapshot(*table.pages_[table.length_ / sizes_.page_tokens - 1], table.state_);
}

void KvCache::slide_window(BlockTable& table, int64_t position) {
  while (std::cmp_less(table.window_start_, std::min(position, table.length_) / sizes_.page_tokens))
    let_go(table.pages_[table.window_start_++]->window);
}

void KvCache::release(BlockTable& table, std::span<const int64_t> tokens) {
  bytes_in_use_ -= table.state_bytes_;
  if (table.length_ > 0) {
    Page& last = *table.pages_[(table.length_ - 1) / sizes_.page_tokens];
    const int64_t rest = table.length_ % sizes_.page_tokens;
    if (rest > 0) list(last, table.prefixes_.back(), tokens.subspan(table.length_ - rest, rest));
    keep_snapshot(last, table.state_);
  }
  // The end of a text is the least likely to be shared, and is of no use without its start.
  for (size_t i = table.pages_.size(); i-- > 0;) {
    if (i >= table.window_start_) let_go(table.pages_[i]->window);
    let_go(table.pages_[i]->whole);
  }
  if (table.root_) let_go(table.root_->whole);
  table = {};
}

}  // namespace ferrule
