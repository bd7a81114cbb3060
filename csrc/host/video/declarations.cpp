// Holds what ffmpeg.h declares against the FFmpeg that is loaded. A pointer is followed only once the fields around it
// have been found in their places.
//
// FFmpeg has no name for `kDisposablePacket`, `kCorruptPicture` or `kSeekBackward`, and no small input shows them.
#include <algorithm>
#include <cstring>
#include <string_view>

#include "host/video/ffmpeg.h"

namespace torch_rocal::video {
namespace {

using namespace std::string_view_literals;

bool is(const char* name, std::string_view expected) { return name != nullptr && name == expected; }

bool has_value(void* object, const char* option, const char* name, int64_t expected) {
  int64_t value = 0;
  return ff.av_opt_set(object, option, name, 0) >= 0 && ff.av_opt_get_int(object, option, 0, &value) >= 0 &&
         value == expected;
}

bool constants_agree() {
  const Owned<CodecContext> decoder = own(ff.avcodec_alloc_context3(nullptr));
  const Owned<Scaler> scaler = own(ff.sws_alloc_context());
  return text_of(kEndOfFile) == "End of file" && text_of(kNoDecoder) == "Decoder not found" &&
         is(ff.av_get_media_type_string(kVideo), "video") &&
         is(ff.av_disposition_to_string(kAttachedPicture), "attached_pic") &&
         is(ff.av_packet_side_data_name(kPalette), "Palette") &&
         is(ff.av_packet_side_data_name(kNewHeader), "New Extradata") &&
         is(ff.av_frame_side_data_name(kDisplayMatrix), "3x3 displaymatrix") &&
         ff.av_get_picture_type_char(kIntraPicture) == 'I' && ff.av_get_picture_type_char(kIntraPicture - 1) == '?' &&
         ff.av_get_picture_type_char(kBidirectionalPicture) == 'B' &&
         has_value(decoder.get(), "skip_frame", "default", kDiscardNothing) &&
         has_value(decoder.get(), "skip_frame", "noref", kDiscardUnreferenced) &&
         has_value(decoder.get(), "skip_frame", "all", kDiscardAll) &&
         has_value(decoder.get(), "err_detect", "explode", kExplode) &&
         has_value(decoder.get(), "field_order", "progressive", 1) &&  // As survey.py has it.
         has_value(scaler.get(), "sws_flags", "bilinear", kBilinear) &&
         has_value(scaler.get(), "sws_flags", "full_chroma_int", kFullChroma) &&
         has_value(scaler.get(), "sws_flags", "accurate_rnd", kAccurate);
}

// planes.cpp takes the sitings to be in this order, and colours.py the rest to be the codes of ITU-T H.273.
bool colours_agree() {
  int siting = 0;
  for (const char* name : {"unspecified", "left", "center", "topleft", "top", "bottomleft", "bottom"}) {
    if (!is(ff.av_chroma_location_name(siting++), name)) return false;
  }
  return is(ff.av_color_range_name(kFullRange), "pc") && is(ff.av_color_space_name(kUnspecified), "unknown") &&
         is(ff.av_color_space_name(0), "gbr") && is(ff.av_color_space_name(1), "bt709") &&
         is(ff.av_color_space_name(6), "smpte170m") && is(ff.av_color_space_name(9), "bt2020nc") &&
         is(ff.av_color_transfer_name(16), "smpte2084") && is(ff.av_color_transfer_name(18), "arib-std-b67") &&
         is(ff.av_color_primaries_name(1), "bt709") && is(ff.av_color_primaries_name(9), "bt2020") &&
         is(ff.av_color_primaries_name(12), "smpte432");
}

bool pixel_formats_agree() {
  const PixelFormat* deep = ff.av_pix_fmt_desc_get(ff.av_get_pix_fmt("yuv422p10le"));
  const PixelFormat* rgb = ff.av_pix_fmt_desc_get(ff.av_get_pix_fmt("gbrp"));
  return deep != nullptr && rgb != nullptr && deep->components == 3 && deep->chroma_shift_across == 1 &&
         deep->chroma_shift_down == 0 && deep->first.bits == 10 && (rgb->flags ^ deep->flags) == kIsRgb &&
         is(rgb->name, "gbrp");
}

// By the values that FFmpeg gives new objects.
bool new_objects_agree() {
  const Owned<Packet> packet = own(ff.av_packet_alloc());
  const Owned<Picture> picture = own(ff.av_frame_alloc());
  const Owned<Container> container = own(ff.avformat_alloc_context());
  ff.avformat_new_stream(container.get(), nullptr);
  const Track* track = ff.avformat_new_stream(container.get(), nullptr);
  return container->track_count == 2 && container->tracks[1] == track && track->index == 1 &&
         track->time_base.num == 0 && track->start_time == kNoTime && track->duration == kNoTime &&
         track->parameters->type == -1 && packet->pts == kNoTime && packet->dts == kNoTime && packet->position == -1 &&
         picture->extended_data == picture->data && picture->format == -1 && picture->aspect.num == 0 &&
         picture->aspect.den == 1 && picture->pts == kNoTime && picture->primaries == kUnspecified &&
         picture->transfer == kUnspecified && picture->matrix == kUnspecified && picture->guessed_pts == kNoTime;
}

bool side_data_agree() {
  constexpr size_t kBytes = 36;
  const Owned<Picture> picture = own(ff.av_frame_alloc());
  const SideData* side = ff.av_frame_new_side_data(picture.get(), kDisplayMatrix, kBytes);
  return side != nullptr && side->type == kDisplayMatrix && side->size == kBytes && side->data != nullptr &&
         picture->side_data_count == 1;
}

// By an FLV file with a header, a keyframe at 40 ms that shows at 45, and a frame that is cut short.
bool demuxing_agrees() {
  constexpr std::string_view kFile =
      "FLV\1\1\0\0\0\x09\0\0\0\0"
      "\x09\0\0\x0b\0\0\0\0\0\0\0\x17\0\0\0\0header\0\0\0\x16"
      "\x09\0\0\x08\0\0\x28\0\0\0\0\x17\1\0\0\5key\0\0\0\x13"
      "\x09\0\0\x40\0\0\x50\0\0\0\0\x27\1\0\0\0short"sv;
  char text[2 * kFile.size()];
  ff.av_base64_encode(text, sizeof(text), kFile.data(), int(kFile.size()));
  Dictionary* options = nullptr;
  ff.av_dict_set(&options, "fflags", "+noparse+nofillin", 0);
  const std::string address = std::string("data:video/x-flv;base64,") + text;
  Container* opened = nullptr;
  ff.avformat_open_input(&opened, address.c_str(), ff.av_find_input_format("flv"), &options);
  ff.av_dict_free(&options);
  const Owned<Container> container(opened);
  const Owned<Packet> key = own(ff.av_packet_alloc()), cut = own(ff.av_packet_alloc());
  if (!container || ff.av_read_frame(opened, key.get()) < 0 || ff.av_read_frame(opened, cut.get()) < 0) return false;
  const Parameters& parameters = *opened->tracks[0]->parameters;
  return key->pts == 45 && key->dts == 40 && key->size == 3 && key->stream_index == 0 && key->flags == kKeyPacket &&
         key->position == 39 && cut->flags == kCorruptPacket && std::memcmp(key->data, "key", 3) == 0 &&
         parameters.type == kVideo && parameters.header_size == 6 && parameters.header != nullptr &&
         std::memcmp(parameters.header, "header", 6) == 0 && is(opened->format->name, "flv");
}

// By two raw, interlaced frames, of which the first is to be discarded.
bool decoding_agrees() {
  constexpr int kWidth = 8, kHeight = 2, kLevel = 77;
  const Named* codec = ff.avcodec_find_decoder_by_name("rawvideo");
  const Owned<CodecContext> decoder = own(ff.avcodec_alloc_context3(codec));
  const char* const settings[][2] = {{"video_size", "8x2"},
                                     {"pixel_format", "gray"},
                                     {"field_order", "tt"},
                                     {"color_range", "pc"},
                                     {"colorspace", "bt709"},
                                     {"color_trc", "smpte2084"},
                                     {"chroma_sample_location", "top"}};
  for (const auto& [option, value] : settings) ff.av_opt_set(decoder.get(), option, value, 0);
  if (ff.avcodec_open2(decoder.get(), codec, nullptr) < 0) return false;
  const Owned<Picture> picture = own(ff.av_frame_alloc());
  const auto decode = [&](int flags) {
    const Owned<Packet> packet = own(ff.av_packet_alloc());
    if (ff.av_new_packet(packet.get(), kWidth * kHeight) < 0) throw std::bad_alloc();
    std::fill_n(packet->data, packet->size, kLevel);
    packet->flags = flags, packet->pts = 45;
    ff.avcodec_send_packet(decoder.get(), packet.get());
    return ff.avcodec_receive_frame(decoder.get(), picture.get());
  };
  return decode(kDiscardedPacket) == kTryAgain && decode(kKeyPacket) == 0 && picture->width == kWidth &&
         picture->height == kHeight && picture->linesize[0] == kWidth && picture->type == kIntraPicture &&
         picture->pts == 45 && picture->guessed_pts == 45 && picture->flags & kKeyPicture &&
         picture->flags & kInterlacedPicture && !(picture->flags & kCorruptPicture) && picture->range == kFullRange &&
         picture->matrix == 1 && picture->transfer == 16 && picture->siting == 4 && picture->decoding_errors == 0 &&
         picture->data[0][0] == kLevel && is(codec->name, "rawvideo");
}

}  // namespace

const char* false_declaration() try {
  if (!constants_agree()) return "its constants have other values";
  if (!colours_agree()) return "it numbers its colour tags in another way";
  if (!pixel_formats_agree()) return "it describes its pixel formats in another way";
  if (!new_objects_agree()) return "its structures are laid out in another way";
  if (!side_data_agree()) return "its side data are laid out in another way";
  if (!demuxing_agrees()) return "its packets or codec parameters are laid out in another way";
  if (!decoding_agrees()) return "its frames are laid out in another way";
  return nullptr;
} catch (const std::bad_alloc&) {
  return "there is no memory to check it";
}

}  // namespace torch_rocal::video
