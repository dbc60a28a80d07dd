require "spec"
require "../src/ferrule"

# tests/python/test_crystal.py writes these, and runs the specs.
MODELS = Path[ENV["FERRULE_SPEC_MODELS"]]
SUM    = MODELS / "sum.onnx"

private def floats(value : Ferrule::Value)
  value.as(Ferrule::Tensor).to_a(Float32)
end

describe Ferrule::InferenceSession do
  it "describes the model" do
    session = Ferrule::InferenceSession.new(SUM)
    session.inputs.map { |input| {input.name, input.type, input.shape} }
      .should eq [{"a", "tensor(float)", [-1, 2]}, {"b", "tensor(float)", [-1, -1]}]
    session.outputs.map(&.name).should eq %w[sum product]
    session.metadata.graph_name.should eq "arithmetic"
    session.metadata.version.should eq 7
    session.metadata.custom.should eq({"colour" => "grün"})
  end

  it "runs on arrays, with explicit shapes and chosen outputs" do
    Ferrule::InferenceSession.open(SUM, threads: 1) do |session|
      feed = {"a" => [1, 2, 3, 4], "b" => [0.5, 10.0]}
      results = session.run(feed, shapes: {"b" => [2, 1]})
      floats(results["sum"]).should eq [1.5, 2.5, 13, 14]
      results["sum"].as(Ferrule::Tensor).shape.should eq [2, 2]
      session.run(feed, ["product"], shapes: {"b" => [1, 2]}).transform_values { |value| floats(value) }
        .should eq({"product" => [0.5, 20, 1.5, 40]})
    end
  end

  it "passes strings, integers, booleans, sequences and maps" do
    session = Ferrule::InferenceSession.new(File.read(MODELS / "kinds.onnx").to_slice)
    results = session.run({"text" => ["grün", ""], "count" => [3, -1], "scores" => [0.25, 0.75]})
    results["doubled"].as(Ferrule::Tensor).to_a(String).should eq ["grüngrün", ""]
    results["negated"].as(Ferrule::Tensor).to_a(Int64).should eq [-3, 1]
    results["less"].as(Ferrule::Tensor).to_a(Bool).should eq [false, true]
    map = results["maps"].as(Array).first.as(Ferrule::Map)
    {map.keys.to_a(Int64), map.values.to_a(Float32)}.should eq({[4, 9], [0.25, 0.75]})
    expect_raises(Ferrule::Error, "input 'count': 1.5 is not a Int64") { session.run({"count" => [1.5]}) }
  end

  it "explains mistakes" do
    session = Ferrule::InferenceSession.new(SUM)
    expect_raises(Ferrule::Error, "give its sizes") { session.run({"a" => [1, 2], "b" => [1, 2]}) }
    expect_raises(Ferrule::Error, "3 elements do not fill") { session.run({"a" => [1, 2, 3]}) }
    expect_raises(Ferrule::Error, "inputs are missing: 'b'") { session.run({"a" => [1, 2]}) }
    expect_raises(Ferrule::Error, "there is no option 'speed'") { Ferrule::InferenceSession.new(SUM, speed: 3) }
    expect_raises(Ferrule::Error) { Ferrule::InferenceSession.new("absent.onnx") }.code.file?.should be_true
  end

  it "is released after a block that raises, and may be released again" do
    opened = [] of Ferrule::InferenceSession
    expect_raises(IndexError) { Ferrule::InferenceSession.open(SUM) { |session| (opened << session)[1] } }
    opened.first.released?.should be_true
    opened.first.release
    expect_raises(Ferrule::Error, "has been released") { opened.first.run({"a" => [1, 2]}) }
  end
end
