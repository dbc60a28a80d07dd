// An LSTM made of basic operations learns a text byte by byte, and then writes its own.
#include <iterator>
#include <set>

#include "support.h"

namespace {

using namespace ferrule;

constexpr int64_t kEmbedding = 32;
constexpr int64_t kHidden = 128;
constexpr int64_t kSteps = 32;
constexpr int64_t kBatch = 64;

class CharacterModel : public nn::Module {
 public:
  explicit CharacterModel(int64_t letters) : letters_(letters, kEmbedding), scores_(kHidden, letters) {
    register_module("letters", letters_);
    register_module("gates", gates_);
    register_module("scores", scores_);
  }

  void forget(int64_t batch, Device device) { state_ = cell_ = zeros({batch, kHidden}, {.device = device}); }

  /// From [steps, batch] letters, the scores of those that follow them. It goes on from where the last call ended.
  Tensor forward(const Tensor& x) override {
    Tensors states;
    for (const Tensor& step : unbind(letters_(x))) {
      const Tensors gates = chunk(gates_(concat({step, state_}, 1)), 4, 1);
      cell_ = sigmoid(gates[0]) * cell_ + sigmoid(gates[1]) * tanh(gates[2]);
      state_ = sigmoid(gates[3]) * tanh(cell_);
      states.push_back(state_);
    }
    return scores_(concat(states));
  }

 private:
  nn::Embedding letters_;
  nn::Linear gates_{kEmbedding + kHidden, 4 * kHidden};
  nn::Linear scores_;
  Tensor state_;
  Tensor cell_;
};

// Stretches of the text that start a few letters apart, as rows of numbers.
Tensor stretches_of(const std::string& text, const std::string& alphabet) {
  std::vector<int64_t> numbers;
  for (size_t start = 0; start + kSteps < text.size(); start += kSteps / 2 + 1) {
    for (const char letter : text.substr(start, kSteps + 1))
      numbers.push_back(static_cast<int64_t>(alphabet.find(letter)));
  }
  return Tensor::of({std::ssize(numbers) / (kSteps + 1), kSteps + 1}, numbers);
}

std::string write_text(CharacterModel& model, const std::string& alphabet, char first, Device device) {
  constexpr double kTemperature = 0.6;
  const NoGrad no_grad;
  model.forget(1, device);
  std::string text(1, first);
  while (text.size() < 400) {
    const Tensor scores = model(Tensor::of({1, 1}, {static_cast<int64_t>(alphabet.find(text.back()))})).to(Device());
    // With Gumbel's noise, the largest score is a draw from the softmax.
    text += alphabet[std::llround(argmax(scores / kTemperature - log(-log(rand(scores.shape()))), 1).item())];
  }
  return text;
}

void learn(const example::Arguments& arguments) {
  std::ifstream file(arguments.text("--text"));
  const std::string text(std::istreambuf_iterator<char>(file), {});
  if (text.size() <= kSteps)
    throw std::runtime_error("there is no text in " + arguments.text("--text") + "; give --text a file");
  const std::set<char> distinct(text.begin(), text.end());
  const std::string alphabet(distinct.begin(), distinct.end());

  CharacterModel model(std::ssize(alphabet));
  model.to(arguments.device());
  optim::Adam optimizer(model.parameters(), {.lr = 0.005});
  data::DataLoader loader({stretches_of(text, alphabet)}, {.batch_size = kBatch, .shuffle = true});
  example::Progress progress(arguments.count("--epochs") * loader.size());
  for (int64_t epoch = 0; epoch < arguments.count("--epochs"); ++epoch) {
    for (const Tensors& batch : loader) {
      const Tensor letters = transpose(batch[0]);
      model.forget(letters.dim(1), arguments.device());
      optimizer.zero_grad();
      const Tensor loss =
          nn::cross_entropy(model(slice(letters, 0, 0, kSteps)), flatten(slice(letters, 0, 1, kSteps + 1)));
      loss.backward();
      optim::clip_grad_norm(model.parameters(), 1);
      optimizer.step();
      progress.add(loss.item());
    }
  }
  progress.save_curve("char_lstm.svg");
  std::cout << write_text(model, alphabet, text[0], arguments.device()) << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  return example::run(argc, argv, {{"--text", "/usr/share/common-licenses/GPL-3"}, {"--epochs", "30"}}, learn);
}
