#include "host/video/units.h"

namespace torch_rocal::video {
namespace {

using Text = std::string_view;

// By table 7-1 of H.264 and of H.265.
int type_of(Text unit, bool is_hevc) { return is_hevc ? hevc_type_of(unit) : unit[0] & 31; }

void add(Text unit, Syntax::Units& units) {
  unit = unit.substr(0, unit.find_last_not_of('\0') + 1);
  if (!unit.empty()) units.all.push_back(unit);
}

size_t take_number(Text& rest, size_t bytes, Syntax::Units& units) {
  units.is_whole &= bytes <= rest.size();
  size_t number = 0;
  for (const char byte : rest.substr(0, bytes)) number = number << 8 | uint8_t(byte);
  rest.remove_prefix(lesser(bytes, rest.size()));
  return number;
}

void take_unit(Text& rest, size_t length_bytes, Syntax::Units& units) {
  const size_t size = take_number(rest, length_bytes, units);
  units.is_whole &= size > 0 && size <= rest.size();
  add(rest.substr(0, size), units);
  rest.remove_prefix(lesser(size, rest.size()));
}

Syntax::Units after_start_codes(Text text) {
  constexpr Text kStartCode("\0\0\1", 3);
  Syntax::Units units;
  for (size_t at = text.find(kStartCode); at != Text::npos;) {
    const size_t start = at + kStartCode.size();
    at = text.find(kStartCode, start);
    add(text.substr(start, at - start), units);
  }
  return units;
}

}  // namespace

Syntax::Syntax(bool is_hevc, Text header) : is_hevc_(is_hevc), header_(header) {
  const size_t at = is_hevc ? 21 : 4;  // Of lengthSizeMinusOne.
  if (header.size() > at && header[0] == 1) length_bytes_ = (header[at] & 3) + 1;
}

Unit Syntax::kind_of(Text unit) const {
  const int type = type_of(unit, is_hevc_), sequence = is_hevc_ ? 33 : 7;
  if (type == sequence || type == sequence + 1) return type == sequence ? Unit::kSequenceSet : Unit::kPictureSet;
  if (is_hevc_ ? type == 39 || type == 40 : type == 6) return Unit::kMessages;
  if (is_hevc_ ? type == 35 || type == 38 : type == 9 || type == 12) return Unit::kPadding;  // Delimiters and filler.
  return type <= (is_hevc_ ? 31 : 5) ? Unit::kSlice : Unit::kOther;
}

bool Syntax::is_clean_start(Text slice) const {
  const int type = type_of(slice, is_hevc_);
  return is_hevc_ ? type >= 16 && type <= 21 : type == 5;  // A random access point, or an IDR picture.
}

Syntax::Units Syntax::in_header() const {
  if (length_bytes_ == 0) return after_start_codes(header_);
  Units units;
  Text rest = header_.substr(is_hevc_ ? 22 : 5);
  const auto take_units = [&](size_t count) {
    for (; count > 0 && units.is_whole; --count) take_unit(rest, 2, units);
  };
  if (is_hevc_) {  // Each array has a type and a count of two bytes.
    for (size_t arrays = take_number(rest, 1, units); arrays > 0; --arrays) {
      take_units(take_number(rest, 3, units) & 0xffff);
    }
  } else {  // Sequence sets, and then picture sets.
    take_units(take_number(rest, 1, units) & 31);
    take_units(take_number(rest, 1, units));
  }
  return units;
}

Syntax::Units Syntax::in(const Packet& packet) const {
  Text rest(reinterpret_cast<const char*>(packet.data), size_t(packet.size));
  if (length_bytes_ == 0) return after_start_codes(rest);
  Units units;
  while (!rest.empty() && units.is_whole) take_unit(rest, length_bytes_, units);
  return units;
}

}  // namespace torch_rocal::video
