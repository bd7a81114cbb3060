// A decoder of NVDEC, for one codec and depth, which goes on from video to video. Making one takes far longer than a
// clip does.
//
// Frames are taken in the order in which they are decoded, so neither the driver's reordering nor its timestamps count.
// Each is checked, wanted or not, since damage spreads to the frames that refer to it. Only those that are wanted are
// mapped, which takes a kernel.
#pragma once

#include <deque>
#include <exception>
#include <vector>

#include "host/nvdec/gpu.h"
#include "host/video/planes.h"

namespace torch_rocal::nvdec {

constexpr char kLostReference[] = "it refers to a frame that is lost";

// All calls need the GPU to be `Current`.
class Decoder {
 public:
  using Places = std::vector<uint64_t>;  // On the device. Each gets the luma and then the paired chroma, unpadded.
  // Returns whether the surfaces may take that many more bytes. A negative count gives them back.
  using Allowance = bool (*)(int64_t);

  Decoder(const Gpu& gpu, Allowance allows) : gpu_(gpu), allows_(allows) {}
  Decoder(const Decoder&) = delete;
  ~Decoder();

  // For a stream whose frames must have those planes.
  void start(int codec, const video::Planes& planes);
  // One picture, as units after start codes.
  void send(std::string_view picture, Places places);
  // When it returns, all frames since `start` are flawless and in their places.
  void finish();
  // After a `Fault`. When it returns, nothing more is written.
  void abandon();

 private:
  struct Decoding {
    int surface;
    Places places;
  };

  template <class Call>
  int guard(Call call);
  void parse(Input input);
  int configure(const Format& format);
  void create(const Format& format);
  void destroy();
  int decode(PictureHead& picture);
  void take_oldest();
  void take(const Decoding& picture);
  void check_status(int surface);
  void copy(uint64_t frame, size_t pitch, uint64_t place);

  const Gpu& gpu_;
  const Allowance allows_;
  void *stream_ = nullptr, *parser_ = nullptr, *decoder_ = nullptr;
  Creation made_{};  // Its size follows each change.
  Format format_{};
  video::Planes planes_{};
  std::deque<Places> sent_;  // Of the pictures that the parser has yet to give back.
  std::deque<Decoding> decoding_;
  std::exception_ptr failure_;  // Of a callback, since none may pass through the driver.
};

}  // namespace torch_rocal::nvdec
