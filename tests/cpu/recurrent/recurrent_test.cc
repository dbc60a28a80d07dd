#include "support/seeded_test.h"

namespace ferrule {
namespace {

TEST(CpuRecurrent, LstmAndGruWithEveryOptionalInput) {
  expect_agreement(100, "recurrence", [](TestModel& model) {
    const bool is_lstm = model.one_in(2);
    const bool batch_first = model.one_in(3);
    const std::string direction = model.pick({"forward", "reverse", "bidirectional"});
    const int64_t directions = direction == "bidirectional" ? 2 : 1;
    const int64_t steps = model.between(1, 6);
    const int64_t batch = model.pick({1, 1, 3, 14});
    const int64_t size = model.between(1, 20);
    const int64_t hidden = model.one_in(10) ? 200 : model.between(1, 40);
    const int64_t width = (is_lstm ? 4 : 3) * hidden;
    const auto state = [&]() -> Edge* {
      if (model.one_in(2)) return nullptr;
      return model.input(batch_first ? Shape{batch, directions, hidden} : Shape{directions, batch, hidden});
    };
    Tensor lengths = Tensor::empty(DataType::kInt32, {batch});
    for (int32_t& length : lengths.mutable_values<int32_t>()) length = static_cast<int32_t>(model.between(0, steps));

    std::vector<Edge*> inputs{
        scrambled_input(model, batch_first ? Shape{batch, steps, size} : Shape{steps, batch, size}),
        model.weights({directions, width, size}),
        model.constant(model.random({directions, width, hidden}, -0.2F, 0.2F)),
        model.one_in(3) ? nullptr : model.weights({directions, 2 * width}),
        model.one_in(3) ? model.input(lengths) : nullptr,
        state()};
    Attributes attributes{{"hidden_size", hidden}, {"direction", direction}, {"layout", batch_first}};
    if (is_lstm) inputs.push_back(state());
    if (!is_lstm) attributes.set({"linear_before_reset", model.one_in(2)});
    const std::vector<Edge*> outputs =
        model.node({.op_type = is_lstm ? "LSTM" : "GRU", .attributes = attributes}, inputs, is_lstm ? 3 : 2);
    for (size_t i = model.between(0, 1); i < outputs.size(); ++i) model.output(outputs[i]);
  });
}

}  // namespace
}  // namespace ferrule
