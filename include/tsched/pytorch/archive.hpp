#pragma once

// The files of a .pt2 archive. Only JSON and raw bytes are read, and never a pickle.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tsched/io/file.hpp"
#include "tsched/io/host_memory.hpp"
#include "tsched/pytorch/files.hpp"
#include "tsched/pytorch/read_program.hpp"

namespace tsched::detail::pt2 {

inline constexpr std::string_view how_to_export =
    "With torch 2.9 or later, call torch.export.save(torch.export.export(model, inputs), \"model.pt2\")";

/// Says what a file is, unless it starts as a zip archive does.
inline void require_zip(const std::string& path) {
  InputFile file(path);
  std::string start(std::min<std::int64_t>(file.size(), 32), '\0');
  file.read(std::as_writable_bytes(std::span(start)));
  if (start.starts_with("PK")) return;
  if (start.empty()) fail("the file is empty. Copy or save it again");
  if (start.starts_with("version https://git-lfs"))
    fail("this is a Git LFS pointer. Fetch the file itself with `git lfs pull` or `hf download`");
  fail(start.starts_with('\x80') ? "this is a Python pickle, which tsched never reads. "
                                 : "this is not a .pt2 archive. ",
       how_to_export);
}

/// Where a tensor's elements lie in its storage, counted in elements.
struct Strided {
  DType dtype;
  Sizes sizes;
  Sizes strides;
  std::int64_t offset;

  [[nodiscard]] bool is_packed() const {
    std::int64_t expected = 1;
    for (std::size_t axis = sizes.size(); axis-- > 0; expected *= sizes[axis]) {
      if (sizes[axis] != 1 && strides[axis] != expected) return false;
    }
    return true;
  }

  [[nodiscard]] std::int64_t end_in_bytes() const {
    if (product(sizes) == 0) return 0;
    std::int64_t end = checked_add(offset, 1);
    for (std::size_t axis = 0; axis < sizes.size(); ++axis)
      end = checked_add(end, checked_multiply(sizes[axis] - 1, strides[axis]));
    return checked_multiply(end, bytes_of(dtype));
  }

  void gather(std::span<const std::byte> storage, std::span<std::byte> packed) const {
    const std::size_t width = bytes_of(dtype);
    const std::size_t run = is_packed() ? packed.size() : width;
    Sizes at(sizes.size());
    std::int64_t from = offset;
    for (std::size_t to = 0; to < packed.size(); to += run) {
      std::memcpy(&packed[to], &storage[from * width], run);
      for (std::size_t axis = sizes.size(); axis-- > 0; at[axis] = 0) {
        const bool has_more = ++at[axis] < sizes[axis];
        from += strides[axis] * (has_more ? 1 : 1 - sizes[axis]);
        if (has_more) break;
      }
    }
  }
};

class Archive : public std::enable_shared_from_this<Archive> {
 public:
  /// `path` is for the errors of tensors, which are read later.
  Archive(std::string path, Files files) : path_(std::move(path)), files_(std::move(files)) {
    const auto any_ends_with = [&](std::string_view end) {
      return std::ranges::any_of(files_.sizes, [&](const auto& file) { return file.first.ends_with(end); });
    };
    constexpr std::string_view config_end = "_weights_config.json";
    constexpr std::string_view weights = "data/weights/";
    std::vector<std::string> models;
    for (const auto& [name, size] : files_.sizes) {
      const std::size_t root = name.find('/') + 1;
      const std::string_view rest = std::string_view(name).substr(root);
      if (!rest.starts_with(weights) || !rest.ends_with(config_end)) continue;
      root_ = name.substr(0, root);
      models.emplace_back(rest.substr(weights.size(), rest.size() - weights.size() - config_end.size()));
    }
    if (models.size() > 1) fail("the archive holds ", models.size(), " models. Save each with torch.export.save");
    if (models.empty()) {
      if (any_ends_with("serialized_exported_program.json") || any_ends_with("data/weights/model.pt"))
        fail("this archive is from torch 2.8 or earlier, which pickled its weights. ", how_to_export);
      if (any_ends_with("data.pkl"))
        fail("this is a pickle from torch.save or torch.jit.save, which tsched never reads. ", how_to_export);
      fail("this zip archive holds no exported model. ", how_to_export);
    }
    model_ = models[0];
    if (files_.sizes.contains(root_ + "byteorder") && text_of("byteorder") != "little")
      fail("its tensors are big-endian. Export it on a little-endian machine");
  }

  [[nodiscard]] Program program() const { return ProgramReader::read(text_of(cat("models/", model_, ".json"))); }

  /// They keep the archive open.
  [[nodiscard]] StoredTensors tensors() {
    StoredTensors all;
    std::map<std::string, std::pair<std::string, std::string>> starting_at;
    for (const std::string kind : {"weights", "constants"}) {
      const std::string folder = cat("data/", kind, "/");
      const Json config = parse_json(text_of(cat(folder, model_, "_", kind, "_config.json")), json_limits);
      for (const Json& entry : items_of(config, "config")) {
        const std::string name = cat("\"", legible(entry.key, 200), "\"");
        const std::string file = cat(root_, folder, field(entry, "path_name").text);
        const Strided layout = layout_of(entry, name, file);
        const std::string start = cat(file, " ", layout.offset * bytes_of(layout.dtype));
        StoredTensor& tensor = all[entry.key] = {
            {layout.dtype, dims_of(layout.sizes)},
            truth_of(field(field(entry, "tensor_meta"), "requires_grad")),
            cat(start, " ", layout.dtype, " ", join(layout.sizes), " ", layout.is_packed() ? "" : join(layout.strides)),
            [archive = shared_from_this(), name, file, layout] { return archive->read(name, file, layout); }};
        if (!tensor.requires_grad || layout.end_in_bytes() == 0) continue;
        const auto& [other, identity] = starting_at.try_emplace(start, name, tensor.identity).first->second;
        if (identity != tensor.identity) {
          fail("the parameters ", other, " and ", name,
               " share memory in different layouts. Keep one, and take the other view of it in forward");
        }
      }
    }
    return all;
  }

 private:
  static constexpr std::int64_t most_text_bytes = std::int64_t{256} << 20;

  [[nodiscard]] std::int64_t size_of(const std::string& file) const {
    const auto found = files_.sizes.find(file);
    if (found == files_.sizes.end()) fail("the archive lacks ", legible(file, 200), ". Save it again");
    return found->second;
  }

  [[nodiscard]] std::string text_of(const std::string& name) const {
    const std::int64_t size = size_of(root_ + name);
    if (size > most_text_bytes) {
      fail(legible(name, 200), " has ", byte_count(size), ", and the limit is ", byte_count(most_text_bytes),
           ". Export the model in parts");
    }
    std::string text(size, '\0');
    files_.read(root_ + name, std::as_writable_bytes(std::span(text)));
    return text;
  }

  [[nodiscard]] Strided layout_of(const Json& entry, const std::string& name, const std::string& file) const {
    if (truth_of(field(entry, "use_pickle"))) {
      fail(name, " is pickled, and tsched never reads a pickle. Make it a plain tensor before exporting: ",
           "tensor subclasses, as in quantized or sharded models, and custom objects are pickled");
    }
    const Json& meta = field(entry, "tensor_meta");
    const std::optional<DType> dtype = dtype_in(meta);
    if (!dtype) fail(name, " has ", lacking_type, ", which tsched lacks");
    Strided layout{*dtype, examples_of(field(meta, "sizes")), examples_of(field(meta, "strides")),
                   integer_of(alternative_of(field(meta, "storage_offset")))};
    if (layout.offset < 0 || layout.strides.size() != layout.sizes.size()) fail(name, " has impossible strides");
    if (std::ranges::count(layout.sizes, 0) > 0) return {*dtype, layout.sizes, Sizes(layout.sizes.size()), 0};
    if (layout.end_in_bytes() <= size_of(file)) return layout;
    if (size_of(file) == 0) fail(name, " has no values, as on the meta device. Export the model with its weights");
    fail(name, " needs ", layout.end_in_bytes(), " bytes, but its file has ", size_of(file), ". Save it again");
  }

  [[nodiscard]] Array read(const std::string& name, const std::string& file, const Strided& layout) try {
    check_host_has(checked_multiply(product(layout.sizes), bytes_of(layout.dtype)));
    Array array(layout.dtype, layout.sizes);
    if (array.size() == 0) return array;
    if (layout.is_packed() && std::ssize(array.bytes()) == size_of(file)) {
      files_.read(file, array.bytes());
    } else {
      const std::scoped_lock lock(mutex_);
      if (file != last_file_) {
        last_file_.clear();
        check_host_has(size_of(file));
        last_storage_.resize(size_of(file));
        files_.read(file, last_storage_);
        last_file_ = file;
      }
      layout.gather(last_storage_, array.bytes());
    }
    if (layout.dtype == DType::boolean) {
      for (std::byte& each : array.bytes()) each = std::min(each, std::byte{1});
    }
    return array;
  } catch (const Error& error) {
    fail(path_, ": ", name, ": ", error.what());
  }

  std::string path_;
  Files files_;
  /// The one folder that holds everything, with its slash.
  std::string root_;
  std::string model_;
  /// Many tensors may be parts of one storage, which is then read once.
  std::mutex mutex_;
  std::string last_file_;
  std::vector<std::byte> last_storage_;
};

}  // namespace tsched::detail::pt2
