// A mock of libcuda and libnvcuvid for a machine without them. "Device" memory is the host's, and Python decodes.
//
// It reads every argument through NVIDIA's own headers, and refuses what those forbid. So it shows that our structs and
// our order of calls follow the documentation. It cannot show what the real driver does.
#include <algorithm>
#include <cstring>
#include <vector>

#include "host/nvdec/driver.h"

// clang-format off: the others need this one.
#include <ffnvcodec/dynlink_cuda.h>
#include <ffnvcodec/dynlink_nvcuvid.h>
// clang-format on

namespace ours = torch_rocal::nvdec;
static_assert(sizeof(ours::Capabilities) == sizeof(CUVIDDECODECAPS) &&
              sizeof(ours::Parsing) == sizeof(CUVIDPARSERPARAMS));
static_assert(sizeof(ours::Creation) == sizeof(CUVIDDECODECREATEINFO) && sizeof(ours::Copy) == sizeof(CUDA_MEMCPY2D));
static_assert(sizeof(ours::Change) == sizeof(CUVIDRECONFIGUREDECODERINFO) &&
              sizeof(ours::Mapping) == sizeof(CUVIDPROCPARAMS));
static_assert(sizeof(ours::Status) == sizeof(CUVIDGETDECODESTATUS) &&
              sizeof(ours::Input) == sizeof(CUVIDSOURCEDATAPACKET));

namespace {

constexpr int kRefused = 1, kLeastSurfaces = 2;
// Takes a packet, or none when the parser ends. Returns how many pictures it has, and fills in width, height and bits.
int (*parse)(void* parser, bool is_hevc, const void* data, int size, int* format);
// Writes a picture of a parser, unless `out` is null. Returns its status.
int (*render)(void* parser, int picture, void* out, int pitch, int height);
// Is told of a call, and returns whether to fail it.
bool (*note)(const char* call);
thread_local int contexts = 0;

struct Parser {
  CUVIDPARSERPARAMS given;
  int surfaces = 0, pictures = 0;
};

struct Surface {
  void* parser;
  int picture, status;
};

struct Decoder {
  CUVIDDECODECREATEINFO given;
  std::vector<Surface> surfaces;
  std::vector<char> output;
  bool is_mapped = false;
};

int padded(int size, int multiple) { return (size + multiple - 1) / multiple * multiple; }

template <class Info>
bool keeps_the_size(const Info& info) {
  const auto& area = info.display_area;
  return info.ulTargetWidth == info.ulWidth && info.ulTargetHeight == info.ulHeight && area.left == 0 &&
         area.top == 0 && area.right == int(info.ulWidth) && area.bottom == int(info.ulHeight) &&
         info.target_rect.right == 0;
}

}  // namespace

extern "C" {

void connect_mock(decltype(parse) a, decltype(render) b, decltype(note) c) { parse = a, render = b, note = c; }

int cuGetErrorName(int, const char** name) { return *name = "CUDA_ERROR_INVALID_VALUE", 0; }
int cuDeviceGet(CUdevice* device, int index) { return *device = index, 0; }
int cuDevicePrimaryCtxRetain(void** context, CUdevice) { return *context = &parse, 0; }
int cuCtxPushCurrent_v2(void* context) { return contexts += context == &parse, 0; }
int cuCtxPopCurrent_v2(void**) { return --contexts, 0; }
int cuThreadExchangeStreamCaptureMode(int*) { return 0; }
int cuStreamCreateWithPriority(void** stream, unsigned, int) { return *stream = &render, contexts != 1; }
int cuStreamSynchronize(void* stream) { return stream != &render; }
int cuStreamDestroy_v2(void*) { return 0; }

int cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D* job, void* stream) {
  if (stream != &render || job->srcMemoryType != CU_MEMORYTYPE_DEVICE || job->dstMemoryType != CU_MEMORYTYPE_DEVICE ||
      job->srcXInBytes || job->srcY || job->dstXInBytes || job->dstY || job->dstPitch < job->WidthInBytes) {
    return kRefused;
  }
  for (size_t y = 0; y < job->Height; ++y) {
    std::memcpy((char*)job->dstDevice + y * job->dstPitch, (char*)job->srcDevice + y * job->srcPitch,
                job->WidthInBytes);
  }
  return 0;
}

int cuvidGetDecoderCaps(CUVIDDECODECAPS* found) {
  found->bIsSupported = found->eCodecType == cudaVideoCodec_H264 && found->eChromaFormat == cudaVideoChromaFormat_420;
  found->nNumNVDECs = 1;
  return contexts != 1 || note("capabilities");
}

int cuvidCreateVideoParser(Parser** parser, CUVIDPARSERPARAMS* given) {
  if (given->CodecType != cudaVideoCodec_H264 && given->CodecType != cudaVideoCodec_HEVC) return kRefused;
  return *parser = new Parser{*given}, 0;
}

int cuvidParseVideoData(Parser* parser, CUVIDSOURCEDATAPACKET* packet) {
  const CUVIDPARSERPARAMS& given = parser->given;
  if (packet->flags == CUVID_PKT_ENDOFSTREAM) return 0;
  if (packet->flags != CUVID_PKT_ENDOFPICTURE) return kRefused;
  int found[3] = {};
  int pictures = parse(parser, given.CodecType == cudaVideoCodec_HEVC, packet->payload, packet->payload_size, found);
  if (parser->surfaces == 0 && pictures > 0) {
    CUVIDEOFORMAT format{};
    format.codec = given.CodecType, format.chroma_format = cudaVideoChromaFormat_420, format.progressive_sequence = 1;
    format.bit_depth_luma_minus8 = format.bit_depth_chroma_minus8 = found[2] - 8;
    format.coded_width = padded(found[0], 16), format.coded_height = padded(found[1], 16);
    format.display_area = {0, 0, found[0], found[1]}, format.min_num_decode_surfaces = kLeastSurfaces;
    if ((parser->surfaces = given.pfnSequenceCallback(given.pUserData, &format)) == 0) return kRefused;
  }
  for (; pictures > 0; --pictures) {
    CUVIDPICPARAMS picture{};
    // Now and then a surface comes again at once, as one does that nothing refers to.
    picture.CurrPicIdx = (parser->pictures - (parser->pictures + 1) / 7) % parser->surfaces;
    CUVIDH264DPBENTRY& reference = picture.CodecSpecific.h264.dpb[15];
    reference.used_for_reference = 3, reference.not_existing = note("reference");
    picture.pBitstreamData = (const unsigned char*)parser, picture.nNumSlices = parser->pictures++;
    if (given.pfnDecodePicture(given.pUserData, &picture) == 0) return kRefused;
  }
  return 0;
}

int cuvidDestroyVideoParser(Parser* parser) {
  parse(parser, false, nullptr, 0, nullptr);
  return delete parser, 0;
}

int cuvidCreateDecoder(Decoder** decoder, CUVIDDECODECREATEINFO* given) {
  const auto output = given->bitDepthMinus8 ? cudaVideoSurfaceFormat_P016 : cudaVideoSurfaceFormat_NV12;
  if (contexts != 1 || !keeps_the_size(*given) || given->ulMaxWidth < given->ulWidth ||
      given->ulMaxHeight < given->ulHeight || given->ulNumDecodeSurfaces < kLeastSurfaces ||
      given->OutputFormat != output || given->ChromaFormat != cudaVideoChromaFormat_420 ||
      given->ulNumOutputSurfaces == 0 || given->ulIntraDecodeOnly ||
      given->ulCreationFlags != cudaVideoCreate_PreferCUVID || note("create")) {
    return kRefused;
  }
  return *decoder = new Decoder{*given, std::vector<Surface>(given->ulNumDecodeSurfaces)}, 0;
}

int cuvidReconfigureDecoder(Decoder* decoder, CUVIDRECONFIGUREDECODERINFO* change) {
  CUVIDDECODECREATEINFO& given = decoder->given;
  if (!keeps_the_size(*change) || change->ulWidth > given.ulMaxWidth || change->ulHeight > given.ulMaxHeight ||
      change->ulNumDecodeSurfaces != given.ulNumDecodeSurfaces || note("reconfigure")) {
    return kRefused;
  }
  return given.ulTargetWidth = change->ulTargetWidth, given.ulTargetHeight = change->ulTargetHeight, 0;
}

int cuvidDestroyDecoder(Decoder* decoder) {
  if (contexts == 1 && !decoder->is_mapped) note("destroy");
  return delete decoder, 0;
}

int cuvidDecodePicture(Decoder* decoder, CUVIDPICPARAMS* picture) {
  const auto* parser = (const Parser*)picture->pBitstreamData;
  if (parser->given.CodecType != decoder->given.CodecType || note("decode")) return kRefused;
  decoder->surfaces.at(picture->CurrPicIdx) = {(void*)parser, int(picture->nNumSlices), cuvidDecodeStatus_InProgress};
  return 0;
}

int cuvidMapVideoFrame64(Decoder* decoder, int index, unsigned long long* frame, unsigned* pitch,
                         CUVIDPROCPARAMS* how) {
  if (decoder->is_mapped || !how->progressive_frame || (void*)how->output_stream != &render || note("map"))
    return kRefused;
  const CUVIDDECODECREATEINFO& given = decoder->given;
  Surface& surface = decoder->surfaces.at(index);
  *pitch = padded(given.ulTargetWidth * (given.bitDepthMinus8 ? 2 : 1), 256);
  decoder->output.assign(*pitch * given.ulTargetHeight * 3 / 2, 77);
  render(surface.parser, surface.picture, decoder->output.data(), *pitch, given.ulTargetHeight);
  return *frame = (unsigned long long)decoder->output.data(), decoder->is_mapped = true, 0;
}

int cuvidGetDecodeStatus(Decoder* decoder, int index, CUVIDGETDECODESTATUS* status) {
  Surface& surface = decoder->surfaces.at(index);
  status->decodeStatus = cuvidDecodeStatus(surface.status);  // It is in progress at the first asking.
  surface.status = render(surface.parser, surface.picture, nullptr, 0, 0);
  return note("status");
}

int cuvidUnmapVideoFrame64(Decoder* decoder, unsigned long long) {
  std::fill(decoder->output.begin(), decoder->output.end(), 78);
  return decoder->is_mapped = false, 0;
}

}  // extern "C"
