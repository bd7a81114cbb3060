// Clause numbers refer to ITU-T T.81.
#include "host/jpeg/parser.h"

#include <numeric>
#include <vector>

#include "host/jpeg/metadata.h"
#include "host/jpeg/standard_tables.h"
#include "host/jpeg/unstuff.h"

namespace torch_rocal::jpeg {
namespace {

// Table B.1.
enum Marker : uint8_t {
  kBaselineFrame = 0xC0,
  kExtendedFrame = 0xC1,
  kProgressiveFrame = 0xC2,
  kHuffmanTables = 0xC4,
  kFirstArithmeticFrame = 0xC9,
  kLastArithmeticFrame = 0xCF,
  kFirstRestart = 0xD0,
  kLastRestart = 0xD7,
  kEndOfImage = 0xD9,
  kStartOfScan = 0xDA,
  kQuantizationTables = 0xDB,
  kRestartInterval = 0xDD,
  kFirstApplication = 0xE0,
  kLastApplication = 0xEF,
  kComment = 0xFE,
};

enum TableClass { kDc, kAc };

constexpr int kTableIds = 4;
constexpr int32_t kMaxSide = 65500;  // libjpeg's limit.
constexpr int kMaxShift = 5;         // Keeps a 10-bit coefficient within 16 bits.
// libjpeg smooths the blocks of a progressive file in which one of the first ten coefficients is left coarse.
constexpr int kSmoothedCoefficients = 10;
constexpr int8_t kNotCoded = -1;

constexpr const char* kCutShort = "no end marker";
constexpr const char* kBadHeader = "irregular header";
constexpr const char* kBadProgression = "irregular sequence of scans";
constexpr const char* kBadRestarts = "irregular restart markers";

struct ComponentHeader {
  uint8_t id, across, down, quantizer_id;
  int8_t shifts[kBlockSize];  // How far each coefficient has been coded.
};

Upsampling upsampling_of(const Component& component) {
  const int down = component.stretch_down, across = component.stretch_across;
  if (across == 1 && down <= 2) return down == 1 ? Upsampling::kNone : Upsampling::kSmoothDown;
  if (across != 2 || down > 2 || component.width <= 2) return Upsampling::kRepeat;
  return down == 1 ? Upsampling::kSmoothAcross : Upsampling::kSmoothBoth;
}

// No code may be all ones (annex C), and libjpeg checks the range of DC symbols.
void check_table(const TableSpec& spec, TableClass table_class) {
  uint32_t codes = 0, count = 0;
  for (int i = 0; i < kMaxCodeBits; ++i) {
    codes = 2 * codes + spec.counts[i];
    count += spec.counts[i];
    expect(codes < 2u << i, kBadHeader);
  }
  for (uint32_t i = 0; table_class == kDc && i < count; ++i) expect(spec.symbols[i] <= 15, kBadHeader);
}

class Parser {
 public:
  // Unless it `keeps_data`, the record lacks the entropy-coded data.
  Parser(Bytes file, const ParseOptions& options, Buffer& record, bool keeps_data = true)
      : at_(file.data + 2), end_(file.data + file.size), options_(options), record_(record), keeps_data_(keeps_data) {}

  // 16 bits each: the width, the height, the count of components, and whether there is an APP1 segment, where EXIF
  // and XMP are. One number is what Python takes soonest. It is 0 for a file with an index of further pictures.
  int64_t outline() const {
    const int64_t size = frame_.width | int64_t{frame_.height} << 16;
    return has_index_ ? 0 : size | int64_t{frame_.component_count} << 32 | int64_t{has_app1_} << 48;
  }

  void run() {
    record_.reset();
    record_.add<Frame>(1);
    for (uint8_t marker; (marker = read_marker()) != kEndOfImage;) {
      if (marker == kBaselineFrame || marker == kExtendedFrame || marker == kProgressiveFrame) {
        read_frame(read_segment(), marker == kProgressiveFrame);
      } else if (marker == kHuffmanTables) {
        read_huffman_tables(read_segment());
      } else if (marker == kQuantizationTables) {
        read_quantizers(read_segment());
      } else if (marker == kRestartInterval) {
        const Bytes segment = read_segment();
        expect(segment.size == 2, kBadHeader);
        restart_interval_ = segment.big_endian16(0);
      } else if (marker == kStartOfScan) {
        read_scan(read_segment());
      } else if (marker >= kFirstApplication && marker <= kLastApplication) {
        const Bytes segment = read_segment();
        if (scans_.empty()) read_application(marker - kFirstApplication, segment);
      } else {
        expect(marker < kFirstArithmeticFrame || marker > kLastArithmeticFrame, "arithmetic coding");
        expect(marker == kComment, "unusual marker");
        read_segment();
      }
    }
    finish();
  }

 private:
  uint8_t read_marker() {
    expect(at_ != end_, kCutShort);
    expect(*at_ == 0xFF, "stray bytes between segments");
    while (at_ != end_ && *at_ == 0xFF) ++at_;
    expect(at_ != end_, kCutShort);
    return *at_++;
  }

  Bytes read_segment() {
    const Bytes rest{at_, size_t(end_ - at_)};
    expect(rest.size >= 2 && rest.big_endian16(0) <= rest.size, kCutShort);
    const size_t length = rest.big_endian16(0);
    expect(length >= 2, kBadHeader);
    at_ += length;
    return {rest.data + 2, length - 2};
  }

  void read_application(int n, Bytes segment) {
    has_app1_ |= n == 1;
    has_index_ |= n == 2 && segment.starts_with({"MPF\0", 4});
    metadata_.read(n, segment);
  }

  // B.2.2
  void read_frame(Bytes segment, bool progressive) {
    expect(frame_.component_count == 0 && segment.size >= 6 && segment.size == 6u + 3 * segment[5], kBadHeader);
    expect(segment[0] == 8, "not 8 bits a sample");
    const int count = segment[5];
    expect(count == 1 || count == 3 || count == 4, "unusual count of components");
    frame_.progressive = progressive;
    frame_.component_count = count;
    frame_.height = segment.big_endian16(1);
    frame_.width = segment.big_endian16(3);
    expect(frame_.height > 0 && frame_.width > 0, kBadHeader);
    expect(greater(frame_.height, frame_.width) <= kMaxSide &&
               int64_t{frame_.height} * frame_.width <= lesser(options_.max_pixels, kMaxPixels),
           "too large");

    for (int c = 0; c < count; ++c) {
      const Bytes entry = segment.from(6 + 3 * c);
      ComponentHeader& header = headers_[c] = {entry[0], uint8_t(entry[1] >> 4), uint8_t(entry[1] & 15), entry[2], {}};
      std::fill_n(header.shifts, kBlockSize, kNotCoded);
      expect(header.across >= 1 && header.across <= 4 && header.down >= 1 && header.down <= 4, kBadHeader);
      expect(header.quantizer_id < kTableIds, kBadHeader);
      for (int other = 0; other < c; ++other) expect(headers_[other].id != header.id, kBadHeader);
      max_across_ = greater(max_across_, header.across);
      max_down_ = greater(max_down_, header.down);
    }
    for (int c = 0; c < count; ++c) {
      const ComponentHeader& header = headers_[c];
      expect(max_across_ % header.across == 0 && max_down_ % header.down == 0, "fractional sampling factors");
      Component& component = frame_.components[c];
      component.stretch_down = max_down_ / header.down;
      component.stretch_across = max_across_ / header.across;
      component.height = ceil_div(frame_.height, component.stretch_down);
      component.width = ceil_div(frame_.width, component.stretch_across);
      component.upsampling = upsampling_of(component);
    }
  }

  // B.2.4.1
  void read_quantizers(Bytes segment) {
    while (segment.size != 0) {
      const size_t wide = segment[0] >> 4, id = segment[0] & 15, size = 1 + (kBlockSize << (wide != 0));
      expect(wide <= 1 && id < kTableIds && size <= segment.size, kBadHeader);
      for (int i = 0; i < kBlockSize; ++i) {
        quantizers_[id][i] = wide ? segment.big_endian16(1 + 2 * i) : segment[1 + i];
        expect(quantizers_[id][i] <= INT16_MAX, kBadHeader);
      }
      has_quantizer_[id] = true;
      segment = segment.from(size);
    }
  }

  // B.2.4.2
  void read_huffman_tables(Bytes segment) {
    constexpr size_t kFixedBytes = 1 + kMaxCodeBits;
    while (segment.size != 0) {
      const int table_class = segment[0] >> 4, id = segment[0] & 15;
      expect(table_class <= kAc && id < kTableIds && segment.size >= kFixedBytes, kBadHeader);
      const size_t count = std::accumulate(segment.data + 1, segment.data + kFixedBytes, 0);
      expect(count <= kMaxSymbols && kFixedBytes + count <= segment.size, kBadHeader);
      TableSpec& spec = tables_[table_class][id] = {};
      std::copy_n(segment.data + 1, kMaxCodeBits, spec.counts);
      std::copy_n(segment.data + kFixedBytes, count, spec.symbols);
      has_table_[table_class][id] = true;
      segment = segment.from(kFixedBytes + count);
    }
  }

  // B.2.3
  void read_scan(Bytes segment) {
    expect(frame_.component_count != 0 && segment.size >= 6 && segment.size == 4u + 2 * segment[0], kBadHeader);
    expect(scans_.size() < kMaxScans, "too many scans");
    const int count = segment[0];
    const Bytes tail = segment.from(1 + 2 * count);
    Scan scan{};
    describe_band(scan, tail[0], tail[1], tail[2], count);

    spec_count_ = 0;
    for (int i = 0, c = 0; i < count; ++i, ++c) {
      while (c < frame_.component_count && headers_[c].id != segment[1 + 2 * i]) ++c;
      expect(c < frame_.component_count, kBadHeader);
      add_part(scan, c, count > 1, segment[2 + 2 * i]);
      note_progress(scan, c);
    }
    scan.slot_period = slot_period(scan);
    scan.spec_count = spec_count_;
    scan.specs = record_.append(specs_, spec_count_);
    read_entropy_data(scan);
    scans_.push_back(scan);
  }

  // G.1.1.1. Like libjpeg, this ignores the fields in a sequential scan.
  void describe_band(Scan& scan, uint8_t first, uint8_t last, uint8_t shifts, int components) const {
    if (!frame_.progressive) {
      scan.kind = ScanKind::kSequential;
      scan.band_first = 1;
      scan.band_last = kBlockSize - 1;
      return;
    }
    const int previous_shift = shifts >> 4;
    scan.band_first = first;
    scan.band_last = last;
    scan.shift = shifts & 15;
    expect(first == 0 ? last == 0 : first <= last && last < kBlockSize && components == 1, kBadProgression);
    expect(scan.shift <= kMaxShift && (previous_shift == 0 || previous_shift == scan.shift + 1), kBadProgression);
    if (first == 0) {
      scan.kind = previous_shift == 0 ? ScanKind::kDcFirst : ScanKind::kDcRefine;
    } else {
      scan.kind = previous_shift == 0 ? ScanKind::kAcFirst : ScanKind::kAcRefine;
    }
  }

  // A.2
  void add_part(Scan& scan, int c, bool interleaved, uint8_t table_ids) {
    const ComponentHeader& header = headers_[c];
    const Component& component = frame_.components[c];
    const McuPart part = scan.parts[c] =
        interleaved ? McuPart{scan.mcu_blocks, header.across, header.down} : McuPart{0, 1, 1};
    scan.mcus_across = ceil_div(component.width, kBlockSide * part.across);
    scan.mcus_down = ceil_div(component.height, kBlockSide * part.down);
    scan.mcu_blocks += part.blocks();
    expect(scan.mcu_blocks <= kMaxMcuBlocks, kBadHeader);

    const bool sequential = scan.kind == ScanKind::kSequential;
    uint32_t dc_slot = 0, ac_slot = 0;
    if (scan.has_dc_symbols()) {
      dc_slot = ac_slot = add_spec(kDc, table_ids >> 4, sequential ? TableKind::kDcThenAc : TableKind::kDcOnly);
    }
    if (scan.has_ac_symbols()) {
      const TableKind progressive_kind = scan.is_refinement() ? TableKind::kAcRefine : TableKind::kAcFirst;
      ac_slot = add_spec(kAc, table_ids & 15, sequential ? TableKind::kAcSequential : progressive_kind);
    }
    for (uint32_t block = part.first; block < scan.mcu_blocks; ++block) {
      scan.dc_slots |= dc_slot << (block * kSlotBits);
      scan.ac_slots |= ac_slot << (block * kSlotBits);
    }
  }

  // Returns the table's slot. Tables are told apart by content: a walk could never learn which of two equal ones it
  // is in, and so would not fall into step.
  uint32_t add_spec(TableClass table_class, int id, TableKind kind) {
    expect(id < kTableIds && (has_table_[table_class][id] || (id < 2 && !frame_.progressive)), kBadHeader);
    TableSpec spec = has_table_[table_class][id] ? tables_[table_class][id] : kStandardTables[table_class][id];
    spec.kind = kind;
    for (int slot = 0; slot < spec_count_; ++slot) {
      if (std::memcmp(&specs_[slot], &spec, sizeof(spec)) == 0) return slot;
    }
    check_table(spec, table_class);
    expect(spec_count_ < kMaxScanTables, "too many Huffman tables in a scan");
    specs_[spec_count_] = spec;
    return spec_count_++;
  }

  static uint8_t slot_period(const Scan& scan) {
    for (uint8_t period = 1;; ++period) {
      bool repeats = scan.mcu_blocks % period == 0;
      for (uint32_t block = period; repeats && block < scan.mcu_blocks; ++block) {
        repeats = slot_of(scan.dc_slots, block) == slot_of(scan.dc_slots, block - period) &&
                  slot_of(scan.ac_slots, block) == slot_of(scan.ac_slots, block - period);
      }
      if (repeats) return period;
    }
  }

  // Each scan must take up where those before it left off. A component's first scan fixes its quantizers.
  void note_progress(const Scan& scan, int c) {
    ComponentHeader& header = headers_[c];
    if (header.shifts[0] == kNotCoded) {
      expect(scan.has_dc_symbols(), kBadProgression);
      expect(has_quantizer_[header.quantizer_id], kBadHeader);
      std::copy_n(quantizers_[header.quantizer_id], kBlockSize, frame_.quantizers[c]);
    }
    for (int i = scan.has_dc_symbols() ? 0 : scan.band_first; i <= scan.band_last; ++i) {
      expect(header.shifts[i] == (scan.is_refinement() ? scan.shift + 1 : kNotCoded), kBadProgression);
      header.shifts[i] = scan.shift;
    }
  }

  void read_entropy_data(Scan& scan) {
    const uint32_t mcus = scan.mcus_across * scan.mcus_down;
    scan.segment_mcus = restart_interval_ == 0 ? mcus : lesser(restart_interval_, mcus);
    scan.segment_count = ceil_div(mcus, scan.segment_mcus);
    expect(scan.segment_count <= size_t(end_ - at_), kBadRestarts);
    scan.segments = record_.add<Segment>(scan.segment_count + 1);
    const Offset<uint8_t> data = record_.add<uint8_t>(keeps_data_ ? end_ - at_ + kUnstuffSlack : 0);
    Segment* segments = scan.segments.in(record_.data());
    uint8_t *const start = data.in(record_.data()), *out = start;

    // A block takes at least this many bits, which ties the memory that a header can claim to the file's size.
    const uint32_t least_bits = scan.kind == ScanKind::kSequential ? 2 : !scan.has_ac_symbols();
    for (uint32_t i = 0; i < scan.segment_count; ++i) {
      expect(i == 0 || read_marker() == kFirstRestart + (i - 1) % 8, kBadRestarts);
      segments[i] = {scan.byte_count, scan.span_count};
      if (keeps_data_) unstuff(at_, end_, out);
      const uint32_t bytes = keeps_data_ ? uint32_t(out - start) - scan.byte_count : skip_stuffed(at_, end_);
      const uint32_t blocks = lesser(scan.segment_mcus, mcus - i * scan.segment_mcus) * scan.mcu_blocks;
      expect(at_ != end_, kCutShort);
      expect(bytes != 0 && bytes * 8 >= blocks * least_bits, "too little data for its size");
      scan.byte_count += bytes;
      scan.span_count += ceil_div(bytes, kSpanBytes);
    }
    segments[scan.segment_count] = {scan.byte_count, scan.span_count};
    // Some encoders end the last interval with a marker too.
    if (end_ - at_ >= 2 && at_[1] >= kFirstRestart && at_[1] <= kLastRestart) at_ += 2;

    scan.data = {data.bytes};
    record_.resize(data.bytes + (out - start));
  }

  // libjpeg's reading of the markers.
  ColorSpace color_space() const {
    const int transform = metadata_.adobe_transform();
    if (frame_.component_count == 1) return ColorSpace::kGray;
    if (frame_.component_count == 4) return transform > 0 ? ColorSpace::kYcck : ColorSpace::kCmyk;
    if (metadata_.has_jfif() || transform > 0) return ColorSpace::kYCbCr;
    const bool named_rgb = headers_[0].id == 'R' && headers_[1].id == 'G' && headers_[2].id == 'B';
    return transform == 0 || named_rgb ? ColorSpace::kRgb : ColorSpace::kYCbCr;
  }

  void finish() {
    expect(!scans_.empty(), kBadHeader);
    for (int c = 0; c < frame_.component_count; ++c) {
      for (int i = 0; i < kSmoothedCoefficients; ++i) expect(headers_[c].shifts[i] == 0, "scans are missing");
    }
    frame_.color_space = color_space();
    frame_.orientation = options_.read_orientation ? metadata_.orientation() : 1;
    const size_t data_end = record_.size();
    record_.resize(data_end + kScanSlack);
    std::memset(record_.data() + data_end, 0, kScanSlack);
    frame_.scans = {record_.append(scans_.data(), scans_.size()), int64_t(scans_.size())};
    record_.resize(frame_.record_bytes = round_up(record_.size(), kRecordAlignment));
    std::memcpy(record_.data(), &frame_, sizeof(frame_));
  }

  const uint8_t* at_;
  const uint8_t* const end_;
  const ParseOptions& options_;
  Buffer& record_;
  const bool keeps_data_;

  Frame frame_{};
  std::vector<Scan> scans_;
  Metadata metadata_;
  bool has_app1_ = false, has_index_ = false;
  ComponentHeader headers_[kMaxComponents];
  uint8_t max_across_ = 1, max_down_ = 1;
  uint32_t restart_interval_ = 0;
  uint16_t quantizers_[kTableIds][kBlockSize];
  TableSpec tables_[2][kTableIds];
  bool has_quantizer_[kTableIds] = {}, has_table_[2][kTableIds] = {};
  TableSpec specs_[kMaxScanTables];  // Of the scan being read.
  int spec_count_ = 0;
};

}  // namespace

const char* parse(Bytes file, const ParseOptions& options, Buffer& record) {
  if (!has_signature(file)) return "not a JPEG";
  try {
    Parser({file.data, lesser(file.size, kMaxFileBytes)}, options, record).run();
    return nullptr;
  } catch (const Declined& declined) {
    return declined.reason;
  }
}

// Judges a file as `parse` does, without copying its data. Returns its outline, or 0 if it is not taken.
TR_EXPORT int64_t torch_rocal_outline_jpeg(const uint8_t* file, int64_t length) {
  thread_local Buffer record;
  const ParseOptions options{kMaxPixels, false};
  if (!has_signature({file, size_t(length)})) return 0;
  try {
    Parser parser({file, lesser(size_t(length), kMaxFileBytes)}, options, record, false);
    parser.run();
    return parser.outline();
  } catch (const Declined&) {
  } catch (const std::bad_alloc&) {
  }
  return 0;
}

}  // namespace torch_rocal::jpeg
