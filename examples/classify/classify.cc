// Classifies a digit that is drawn in the source: classify examples/digits/model.onnx
#include <ferrule/session.h>

#include <algorithm>
#include <iostream>
#include <string_view>
#include <vector>

constexpr std::string_view kDrawing =
    "...##..."
    "..####.."
    "..#..#.."
    ".##..##."
    ".##..##."
    "..#..#.."
    "..####.."
    "...##...";

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: classify MODEL\n";
    return 2;
  }
  std::vector<float> pixels;
  for (const char mark : kDrawing) pixels.push_back(mark == '#' ? 1 : 0);

  try {
    const ferrule::Session session(argv[1]);
    const ferrule::Tensor scores = session.run(ferrule::Tensor::borrow({1, 1, 8, 8}, pixels.data()));
    std::cout << scores << '\n';

    const auto values = scores.values<float>();
    std::cout << "The digit is " << std::ranges::max_element(values) - values.begin() << ".\n";
  } catch (const ferrule::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
