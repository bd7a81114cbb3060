#include "host/jpeg/lookups.h"

#include <algorithm>

namespace torch_rocal::jpeg {
namespace {

// Calls `visit(symbol, first, count)` for each valid code that `view` bits can hold, with the patterns that it starts.
template <class Visit>
void for_each_code(const TableSpec& spec, uint32_t view, Visit visit) {
  for (uint32_t length = 1, rank = 0, first = 0; length <= view; ++length) {
    const uint32_t count = 1 << (view - length);
    for (const uint32_t end = rank + spec.counts[length - 1]; rank < end; ++rank, first += count) {
      const Symbol symbol = interpret(spec.symbols[rank], length, spec.kind);
      if (symbol.valid()) visit(symbol, first, count);
    }
  }
}

uint8_t advance_of(Symbol symbol) { return uint8_t(symbol.ends_block() ? kThenEnds : symbol.advance()); }

}  // namespace

void Pairs::fill(const TableSpec& spec) {
  constexpr uint32_t kSize = 1 << kBits, kMaxLeadValueBits = 7;
  Entry singles[kSize];
  std::fill_n(singles, kSize, Entry{kMaxCodeBits, kAskCodes, 0, 0});
  for_each_code(spec, kBits, [&](Symbol symbol, uint32_t first, uint32_t count) {
    const Entry single{uint8_t(symbol.bits()), advance_of(symbol), uint8_t(symbol.value_bits()), 0};
    std::fill_n(singles + first, count, single);
  });
  std::copy_n(singles, kSize, entries);

  for_each_code(spec, kBits, [&](Symbol lead, uint32_t first, uint32_t count) {
    if (lead.ends_block() || lead.bits() >= kBits || lead.value_bits() > kMaxLeadValueBits) return;
    const uint32_t view = kBits - lead.bits();
    for (uint32_t rest = 0; rest < 1u << view; ++rest) {
      const Entry last = singles[rest << lead.bits()];
      if (last.bits - last.last_value_bits() > view) continue;
      Entry pair{uint8_t(lead.bits() + last.bits), uint8_t(lead.advance() + last.advance),
                 uint8_t((lead.advance() - 1) << 4 | last.nibbles), 0};
      for (uint32_t pattern = first + rest; pattern < first + count; pattern += 1 << view) {
        pair.lead_value = int8_t(lead.value(pattern << (32 - kBits)));
        entries[pattern] = pair;
      }
    }
  });
}

// The table for a view of some bits is made from those for narrower views, which say what follows its first symbol.
void Skips::fill(const TableSpec& spec) {
  Entry narrower[1 << kBits];  // That for `view` bits starts at `1 << view`.
  for (uint32_t view = 0; view <= kBits; ++view) {
    Entry* table = view == kBits ? entries : narrower + (1 << view);
    std::fill_n(table, 1 << view, Entry{0, uint8_t(view == kBits ? kAskCodes : 0)});
    for_each_code(spec, view, [&](Symbol symbol, uint32_t first, uint32_t count) {
      const Entry own{uint8_t(symbol.bits()), advance_of(symbol)};
      if (symbol.ends_block() || own.bits >= view) return void(std::fill_n(table + first, count, own));
      const uint32_t rests = 1 << (view - own.bits);
      for (uint32_t rest = 0; rest < rests; ++rest) {
        const Entry next = narrower[rests + rest];
        const bool fits = own.advance + next.advance % kThenEnds < kBlockSize;
        table[first + rest] = fits ? Entry{uint8_t(own.bits + next.bits), uint8_t(own.advance + next.advance)} : own;
      }
      for (uint32_t done = rests; done < count; done *= 2) std::copy_n(table + first, done, table + first + done);
    });
  }
}

void Lookups::fill(const TableSpec& spec) {
  codes = {};
  codes.fill_lengths(spec);
  int rank = 0;
  for (const int count : spec.counts) {
    for (const int end = rank + count; rank < end; ++rank) codes.fill_symbol(spec, rank);
  }
  if (spec.kind == TableKind::kAcSequential || spec.kind == TableKind::kAcFirst) pairs.fill(spec);
  if (spec.kind == TableKind::kAcSequential) skips.fill(spec);
}

}  // namespace torch_rocal::jpeg
