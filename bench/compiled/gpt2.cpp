// GPT-2 small's forward pass, with random weights. A step is a pass over one batch, and gives the
// logits of each sequence's next token.
#include <array>
#include <cmath>
#include <vector>

#include "program.h"

using namespace far::bench;

namespace {

constexpr std::size_t kVocabulary = 50257;
constexpr std::size_t kPositions = 1024;
constexpr std::size_t kWidth = 768;
constexpr std::size_t kHeads = 12;
constexpr std::size_t kHeadWidth = kWidth / kHeads;
constexpr std::size_t kLayers = 12;

using Tensor = std::vector<float>;

/// Draws weights, and counts them.
class Initializer {
 public:
  Tensor draw(std::size_t size, float mean = 0) {
    Tensor tensor(size);
    for (float& value : tensor) value = mean + 0.07F * static_cast<float>(random_.fraction() - 0.5);
    bytes_ += size * sizeof(float);
    return tensor;
  }

  std::size_t bytes() const { return bytes_; }

 private:
  Random random_{1};
  std::size_t bytes_ = 0;
};

struct Norm {
  explicit Norm(Initializer& init) : gain(init.draw(kWidth, 1)), bias(init.draw(kWidth)) {}

  Tensor gain, bias;
};

struct Linear {
  Linear(Initializer& init, std::size_t in, std::size_t out)
      : inputs(in), outputs(out), weight(init.draw(out * in)), bias(init.draw(out)) {}

  std::size_t inputs, outputs;
  Tensor weight, bias;
};

struct Layer {
  explicit Layer(Initializer& init)
      : attention_norm(init),
        qkv(init, kWidth, 3 * kWidth),
        projection(init, kWidth, kWidth),
        mlp_norm(init),
        up(init, kWidth, 4 * kWidth),
        down(init, 4 * kWidth, kWidth) {}

  Norm attention_norm;
  Linear qkv, projection;
  Norm mlp_norm;
  Linear up, down;
};

struct Model {
  explicit Model(Initializer& init)
      : tokens(init.draw(kVocabulary * kWidth)),
        positions(init.draw(kPositions * kWidth)),
        final_norm(init) {
    for (std::size_t i = 0; i < kLayers; ++i) layers.emplace_back(init);
  }

  Tensor tokens, positions;
  Norm final_norm;
  std::vector<Layer> layers;
};

struct Activations {
  Activations(std::size_t sequences, std::size_t length)
      : residual(sequences * length * kWidth),
        narrow(residual.size()),
        wide(4 * residual.size()),
        logits(sequences * kVocabulary) {}

  std::size_t bytes() const {
    return (residual.size() + narrow.size() + wide.size() + logits.size()) * sizeof(float);
  }

  Tensor residual, narrow, wide, logits;
};

float dot(const float* a, const float* b, std::size_t size) {
  float sum = 0;
  for (std::size_t i = 0; i < size; ++i) sum += a[i] * b[i];
  return sum;
}

void normalize(const Norm& norm, const float* in, std::size_t rows, float* out) {
  for (std::size_t row = 0; row < rows; ++row, in += kWidth, out += kWidth) {
    float mean = 0;
    for (std::size_t i = 0; i < kWidth; ++i) mean += in[i] / kWidth;
    float variance = 0;
    for (std::size_t i = 0; i < kWidth; ++i) variance += (in[i] - mean) * (in[i] - mean) / kWidth;
    const float scale = 1 / std::sqrt(variance + 1e-5F);
    for (std::size_t i = 0; i < kWidth; ++i) {
      out[i] = (in[i] - mean) * scale * norm.gain[i] + norm.bias[i];
    }
  }
}

// A tile's sums stay in registers, and a block's weights in the processor's cache.
constexpr std::size_t kTileRows = 4;
constexpr std::size_t kTileOutputs = 3;
constexpr std::size_t kBlockOutputs = 24;

void multiply_tile(const float* in, const float* weight, const float* bias, std::size_t inputs,
                   std::size_t outputs, float* out) {
  float sums[kTileRows][kTileOutputs] = {};
  for (std::size_t i = 0; i < inputs; ++i) {
    for (std::size_t row = 0; row < kTileRows; ++row) {
      for (std::size_t o = 0; o < kTileOutputs; ++o) {
        sums[row][o] += in[row * inputs + i] * weight[o * inputs + i];
      }
    }
  }
  for (std::size_t row = 0; row < kTileRows; ++row) {
    for (std::size_t o = 0; o < kTileOutputs; ++o) out[row * outputs + o] = sums[row][o] + bias[o];
  }
}

void multiply(const Linear& linear, const float* in, std::size_t rows, float* out) {
  const std::size_t inputs = linear.inputs;
  const std::size_t outputs = linear.outputs;
  for (std::size_t block = 0; block < outputs; block += kBlockOutputs) {
    for (std::size_t row = 0; row < rows; row += kTileRows) {
      for (std::size_t o = block; o < block + kBlockOutputs; o += kTileOutputs) {
        multiply_tile(in + row * inputs, &linear.weight[o * inputs], &linear.bias[o], inputs,
                      outputs, out + row * outputs + o);
      }
    }
  }
}

void attend(const float* qkv, std::size_t length, float* out) {
  std::array<float, kPositions> scores{};
  for (std::size_t head = 0; head < kWidth; head += kHeadWidth) {
    const float* keys = qkv + kWidth + head;
    const float* values = qkv + 2 * kWidth + head;
    for (std::size_t t = 0; t < length; ++t) {
      const float* query = qkv + t * 3 * kWidth + head;
      for (std::size_t s = 0; s <= t; ++s) {
        scores[s] = dot(query, keys + s * 3 * kWidth, kHeadWidth) / std::sqrt(float{kHeadWidth});
      }
      const float most = *std::max_element(scores.begin(), scores.begin() + t + 1);
      float total = 0;
      for (std::size_t s = 0; s <= t; ++s) total += scores[s] = std::exp(scores[s] - most);
      float mixed[kHeadWidth] = {};
      for (std::size_t s = 0; s <= t; ++s) {
        for (std::size_t i = 0; i < kHeadWidth; ++i) {
          mixed[i] += scores[s] / total * values[s * 3 * kWidth + i];
        }
      }
      std::copy_n(mixed, kHeadWidth, out + t * kWidth + head);
    }
  }
}

/// GPT-2's approximation, with its tanh written as a logistic function.
void gelu(Tensor& values) {
  for (float& x : values) x /= 1 + std::exp(-1.5957691F * (x + 0.044715F * x * x * x));
}

void add(const float* in, Tensor& sum) {
  for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += in[i];
}

void forward(const Model& model, const std::vector<std::size_t>& tokens, std::size_t length,
             Activations& state) {
  const std::size_t rows = tokens.size();
  const std::size_t sequences = rows / length;
  float* residual = state.residual.data();
  float* narrow = state.narrow.data();
  float* wide = state.wide.data();
  for (std::size_t row = 0; row < rows; ++row) {
    for (std::size_t i = 0; i < kWidth; ++i) {
      residual[row * kWidth + i] =
          model.tokens[tokens[row] * kWidth + i] + model.positions[row % length * kWidth + i];
    }
  }
  for (const Layer& layer : model.layers) {
    normalize(layer.attention_norm, residual, rows, narrow);
    multiply(layer.qkv, narrow, rows, wide);
    for (std::size_t row = 0; row < rows; row += length) {
      attend(wide + row * 3 * kWidth, length, narrow + row * kWidth);
    }
    multiply(layer.projection, narrow, rows, wide);
    add(wide, state.residual);
    normalize(layer.mlp_norm, residual, rows, narrow);
    multiply(layer.up, narrow, rows, wide);
    gelu(state.wide);
    multiply(layer.down, wide, rows, narrow);
    add(narrow, state.residual);
  }
  for (std::size_t s = 0; s < sequences; ++s) {
    normalize(model.final_norm, residual + ((s + 1) * length - 1) * kWidth, 1, narrow + s * kWidth);
  }
  for (std::size_t token = 0; token < kVocabulary; ++token) {
    for (std::size_t s = 0; s < sequences; ++s) {
      state.logits[s * kVocabulary + token] =
          dot(narrow + s * kWidth, &model.tokens[token * kWidth], kWidth);
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  const auto [sequences, length] = parse_sizes(argc, argv, "usage: gpt2 SEQUENCES LENGTH");
  if (length > kPositions || length % kTileRows != 0) {
    fail("the length must be a multiple of 4, up to 1024");
  }
  Initializer init;
  const Model model(init);
  Random random(2);
  std::vector<std::size_t> tokens(sequences * length);
  for (std::size_t& token : tokens) token = random.below(kVocabulary);
  Activations state(sequences, length);

  const auto run = [&](std::size_t passes) {
    for (; passes > 0; --passes) forward(model, tokens, length, state);
  };
  serve(run, [&] { return digest_of(state.logits) ^ digest_of(state.residual); },
        {{"weight_bytes", init.bytes()}, {"activation_bytes", state.bytes()}});
}
