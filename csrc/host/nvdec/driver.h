// The part of NVIDIA's driver that we call: libcuda and libnvcuvid, which Python loads.
//
// Their headers are not on users' machines, so the structs are declared here. They have kept their layout since SDK 9,
// with new fields taken from the reserved ones. tests/video/nvcuvid.cpp holds them to the real headers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace torch_rocal::nvdec {

constexpr int kH264 = 4, kHevc = 8, kChroma420 = 1, kNv12 = 0, kP016 = 1, kOnEngines = 4;
constexpr unsigned long kEndOfStream = 1, kEndOfPicture = 8;
constexpr int kInProgress = 1, kFlawless = 2;
constexpr int kDeviceMemory = 2, kNonBlocking = 1, kRelaxedCapture = 2;

struct Capabilities {  // CUVIDDECODECAPS.
  int codec, chroma;
  unsigned extra_bits, reserved[3];
  uint8_t is_supported, engines;
  uint8_t rest[62];
};

struct Format {  // CUVIDEOFORMAT.
  int codec;
  unsigned rate[2];
  uint8_t is_progressive, extra_bits, extra_chroma_bits, least_surfaces;
  unsigned width, height;
  int left, top, right, bottom;
  int chroma;
};

struct PictureHead {  // The first fields of CUVIDPICPARAMS.
  int width, height, surface, is_field;
  int unused[42];
  struct {  // The first of CUVIDH264PICPARAMS.
    int unused[26];
    struct {
      int surface, number, is_long_term, is_absent, is_used, order[2];
    } references[16];
  } h264;
};

struct Parsing {  // CUVIDPARSERPARAMS.
  int codec;
  unsigned surfaces, clock_rate, error_threshold, display_delay, reserved[5];
  void* context;
  int (*on_format)(void*, const Format*);
  int (*on_picture)(void*, PictureHead*);
  void* rest[9];
};

struct Input {  // CUVIDSOURCEDATAPACKET.
  unsigned long flags, size;
  const char* data;
  int64_t time;
};

struct Area {
  int16_t left, top, right, bottom;
};

struct Creation {  // CUVIDDECODECREATEINFO.
  unsigned long width, height, surfaces;
  int codec, chroma;
  unsigned long flags, extra_bits, is_intra_only, most_width, most_height, reserved;
  Area shown;
  int output_format, deinterlacing;
  unsigned long output_width, output_height, outputs;
  void* lock;
  Area target;
  unsigned long rest[5];
};

struct Change {  // CUVIDRECONFIGUREDECODERINFO.
  unsigned width, height, output_width, output_height, surfaces, reserved[12];
  Area shown, target;
  unsigned rest[11];
};

struct Mapping {  // CUVIDPROCPARAMS.
  int is_progressive, unused[13];
  void* stream;
  unsigned rest[50];
};

struct Status {  // CUVIDGETDECODESTATUS.
  int value;
  unsigned reserved[31];
  void* rest[8];
};

struct Copy {  // CUDA_MEMCPY2D.
  struct Side {
    size_t x, y;
    int memory;
    void* host;
    uint64_t device;
    void* array;
    size_t pitch;
  } from, to;
  size_t width, height;
};

#define TR_NVDEC_FUNCTIONS(F)                                           \
  F(cuGetErrorName, (int, const char**))                                \
  F(cuDeviceGet, (int*, int))                                           \
  F(cuDevicePrimaryCtxRetain, (void**, int))                            \
  F(cuCtxPushCurrent_v2, (void*))                                       \
  F(cuCtxPopCurrent_v2, (void**))                                       \
  F(cuThreadExchangeStreamCaptureMode, (int*))                          \
  F(cuStreamCreateWithPriority, (void**, unsigned, int))                \
  F(cuStreamSynchronize, (void*))                                       \
  F(cuStreamDestroy_v2, (void*))                                        \
  F(cuMemcpy2DAsync_v2, (const Copy*, void*))                           \
  F(cuvidGetDecoderCaps, (Capabilities*))                               \
  F(cuvidCreateVideoParser, (void**, Parsing*))                         \
  F(cuvidParseVideoData, (void*, Input*))                               \
  F(cuvidDestroyVideoParser, (void*))                                   \
  F(cuvidCreateDecoder, (void**, Creation*))                            \
  F(cuvidReconfigureDecoder, (void*, Change*))                          \
  F(cuvidDestroyDecoder, (void*))                                       \
  F(cuvidDecodePicture, (void*, PictureHead*))                          \
  F(cuvidGetDecodeStatus, (void*, int, Status*))                        \
  F(cuvidMapVideoFrame64, (void*, int, uint64_t*, unsigned*, Mapping*)) \
  F(cuvidUnmapVideoFrame64, (void*, uint64_t))

struct Functions {
#define TR_DECLARE(name, parameters) int(*name) parameters;
  TR_NVDEC_FUNCTIONS(TR_DECLARE)
#undef TR_DECLARE
};

}  // namespace torch_rocal::nvdec
