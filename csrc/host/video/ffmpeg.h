// The part of FFmpeg that we call, in the libraries that PyAV has loaded.
//
// PyAV's own loop takes the GIL several times a packet, which holds 16 threads to the speed of three. It ships no
// headers, so a few constants and the leading fields of a few public structs are declared here, and declarations.cpp
// checks them on loading. All else goes through functions and named options.
#pragma once

#include <climits>
#include <memory>
#include <string>

#include "common/base.h"

namespace torch_rocal::video {

constexpr int64_t kNoTime = INT64_MIN;
constexpr int kTryAgain = -11, kEndOfFile = -0x20464f45, kNoDecoder = -0x434544f8;
constexpr int kVideo = 0, kAttachedPicture = 1 << 10, kSeekBackward = 1;
constexpr int kDiscardNothing = 0, kDiscardUnreferenced = 8, kDiscardAll = 48, kExplode = 1 << 3;
constexpr int kKeyPacket = 1, kCorruptPacket = 2, kDiscardedPacket = 4, kDisposablePacket = 16;
constexpr int kPalette = 0, kNewHeader = 1;  // Side data of packets.
constexpr int kDisplayMatrix = 6;            // And of pictures.
constexpr int kCorruptPicture = 1, kKeyPicture = 2, kInterlacedPicture = 1 << 3;
constexpr int kIntraPicture = 1, kBidirectionalPicture = 3;
constexpr int kFullRange = 2, kUnspecified = 2;
constexpr uint64_t kIsRgb = 1 << 5;
constexpr int kBilinear = 2, kFullChroma = 0x2000, kAccurate = 0x40000;

struct Rational {
  int num, den;
};

struct Packet {
  void* buffer;
  int64_t pts, dts;
  uint8_t* data;
  int size, stream_index, flags;
  void* side_data;
  int side_data_count;
  int64_t duration, position;
};

struct Picture {  // AVFrame.
  uint8_t* data[8];
  int linesize[8];
  uint8_t** extended_data;
  int width, height, sample_count, format, type;
  Rational aspect;
  int64_t pts, dts;
  Rational time_base;
  int quality;
  void* opaque;
  int repeats, sample_rate;
  void *buffers[8], *more_buffers;
  int more_buffer_count;
  void* side_data;
  int side_data_count, flags;
  int range, primaries, transfer, matrix, siting;
  int64_t guessed_pts;
  void* metadata;
  int decoding_errors;
};

// Whether FFmpeg had to make up a part of it.
inline bool is_mended(const Picture& picture) {
  return picture.decoding_errors != 0 || picture.flags & kCorruptPicture;
}

struct PixelFormat {  // AVPixFmtDescriptor.
  const char* name;
  uint8_t components, chroma_shift_across, chroma_shift_down;
  uint64_t flags;
  struct {
    int plane, step, offset, shift, bits;
  } first;
};

struct SideData {
  int type;
  const uint8_t* data;
  size_t size;
};

struct Named {  // AVCodec or AVInputFormat.
  const char* name;
};

struct Parameters {  // AVCodecParameters.
  int type, codec;
  uint32_t tag;
  const char* header;
  int header_size;
};

struct Track {  // AVStream.
  const void* options;
  int index, id;
  const Parameters* parameters;
  void* private_data;
  Rational time_base;
  int64_t start_time, duration;
};

struct Container {  // AVFormatContext.
  const void* options;
  const Named* format;
  void *output_format, *private_data, *io;
  int flags;
  unsigned track_count;
  Track** tracks;
};

struct CodecContext;
struct Dictionary;
struct Scaler;

#define TR_FFMPEG_FUNCTIONS(F)                                                                           \
  F(int, av_dict_set, (Dictionary**, const char*, const char*, int))                                     \
  F(void, av_dict_free, (Dictionary**))                                                                  \
  F(int, av_opt_get_int, (void*, const char*, int, int64_t*))                                            \
  F(int, av_opt_set_int, (void*, const char*, int64_t, int))                                             \
  F(int, av_opt_get, (void*, const char*, int, char**))                                                  \
  F(void, av_free, (void*))                                                                              \
  F(int, av_opt_set, (void*, const char*, const char*, int))                                             \
  F(char*, av_base64_encode, (char*, int, const char*, int))                                             \
  F(const char*, av_get_media_type_string, (int))                                                        \
  F(char, av_get_picture_type_char, (int))                                                               \
  F(const char*, av_color_range_name, (int))                                                             \
  F(const char*, av_color_space_name, (int))                                                             \
  F(const char*, av_color_transfer_name, (int))                                                          \
  F(const char*, av_color_primaries_name, (int))                                                         \
  F(const char*, av_chroma_location_name, (int))                                                         \
  F(const char*, av_frame_side_data_name, (int))                                                         \
  F(const char*, av_packet_side_data_name, (int))                                                        \
  F(const char*, av_disposition_to_string, (int))                                                        \
  F(int, av_strerror, (int, char*, size_t))                                                              \
  F(const char*, av_get_pix_fmt_name, (int))                                                             \
  F(const PixelFormat*, av_pix_fmt_desc_get, (int))                                                      \
  F(int, av_get_pix_fmt, (const char*))                                                                  \
  F(Picture*, av_frame_alloc, ())                                                                        \
  F(Picture*, av_frame_clone, (const Picture*))                                                          \
  F(void, av_frame_free, (Picture**))                                                                    \
  F(SideData*, av_frame_get_side_data, (const Picture*, int))                                            \
  F(SideData*, av_frame_new_side_data, (Picture*, int, size_t))                                          \
  F(int, av_new_packet, (Packet*, int))                                                                  \
  F(Packet*, av_packet_alloc, ())                                                                        \
  F(const char*, av_packet_get_side_data, (const Packet*, int, size_t*))                                 \
  F(void, av_packet_unref, (Packet*))                                                                    \
  F(void, av_packet_free, (Packet**))                                                                    \
  F(const Named*, av_find_input_format, (const char*))                                                   \
  F(Container*, avformat_alloc_context, ())                                                              \
  F(Track*, avformat_new_stream, (Container*, const Named*))                                             \
  F(int, avformat_open_input, (Container**, const char*, const Named*, Dictionary**))                    \
  F(int, avformat_find_stream_info, (Container*, Dictionary**))                                          \
  F(int, avformat_index_get_entries_count, (const Track*))                                               \
  F(void, avformat_close_input, (Container**))                                                           \
  F(int, av_find_best_stream, (Container*, int, int, int, const Named**, int))                           \
  F(Rational, av_guess_frame_rate, (Container*, Track*, Picture*))                                       \
  F(Rational, av_guess_sample_aspect_ratio, (Container*, Track*, const Picture*))                        \
  F(int, av_read_frame, (Container*, Packet*))                                                           \
  F(int, av_seek_frame, (Container*, int, int64_t, int))                                                 \
  F(const Named*, avcodec_find_decoder_by_name, (const char*))                                           \
  F(CodecContext*, avcodec_alloc_context3, (const Named*))                                               \
  F(int, avcodec_parameters_to_context, (CodecContext*, const void*))                                    \
  F(int, avcodec_open2, (CodecContext*, const Named*, Dictionary**))                                     \
  F(int, avcodec_send_packet, (CodecContext*, const Packet*))                                            \
  F(int, avcodec_receive_frame, (CodecContext*, Picture*))                                               \
  F(void, avcodec_flush_buffers, (CodecContext*))                                                        \
  F(void, avcodec_free_context, (CodecContext**))                                                        \
  F(Scaler*, sws_alloc_context, ())                                                                      \
  F(int, sws_init_context, (Scaler*, void*, void*))                                                      \
  F(const int*, sws_getCoefficients, (int))                                                              \
  F(int, sws_setColorspaceDetails, (Scaler*, const int*, int, const int*, int, int, int, int))           \
  F(int, sws_scale, (Scaler*, const uint8_t* const*, const int*, int, int, uint8_t* const*, const int*)) \
  F(void, sws_freeContext, (Scaler*))

struct Functions {
#define TR_DECLARE(result, name, parameters) result(*name) parameters;
  TR_FFMPEG_FUNCTIONS(TR_DECLARE)
#undef TR_DECLARE
};

extern Functions ff;

struct Free {
  void operator()(Packet* packet) const { ff.av_packet_free(&packet); }
  void operator()(Picture* picture) const { ff.av_frame_free(&picture); }
  void operator()(Container* container) const { ff.avformat_close_input(&container); }
  void operator()(CodecContext* context) const { ff.avcodec_free_context(&context); }
  void operator()(Scaler* scaler) const { ff.sws_freeContext(scaler); }
};

template <class T>
using Owned = std::unique_ptr<T, Free>;

template <class T>
Owned<T> own(T* made) {
  if (made == nullptr) throw std::bad_alloc();
  return Owned<T>(made);
}

// What is wrong with a video.
struct Fault {
  std::string cause;
};

std::string text_of(int error);
// Which of this file's declarations FFmpeg does not share, or null.
const char* false_declaration();

inline int checked(int result, const char* doing) {
  if (result < 0) throw Fault{std::string(doing) + ": " + text_of(result)};
  return result;
}

}  // namespace torch_rocal::video
