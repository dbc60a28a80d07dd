# Counts how many digits a model gets right: crystal run examples/mnist.cr -- MODEL IMAGES LABELS
# The last two are IDX files, gzipped or not, as MNIST has them.
require "compress/gzip"
require "../src/ferrule"

# The bytes after the header, which has four for the type and the rank, and four for each size.
def read_idx(path : String) : Bytes
  content = File.read(path)
  content = Compress::Gzip::Reader.open(IO::Memory.new(content), &.gets_to_end) if path.ends_with?(".gz")
  content.to_slice + 4 * (content.byte_at(3) + 1)
end

abort "usage: mnist MODEL IMAGES LABELS" unless ARGV.size == 3
images, labels = read_idx(ARGV[1]), read_idx(ARGV[2])
area = images.size // labels.size

Ferrule::InferenceSession.open(ARGV[0]) do |session|
  input = session.inputs.first
  puts "#{input.name}: #{input.type} #{input.shape}"
  right = labels.each_with_index.count do |label, index|
    pixels = images[index * area, area].map { |byte| byte / 255 }
    scores = session.run({input.name => pixels}).first_value.as(Ferrule::Tensor).to_a(Float32)
    scores.index(scores.max) == label
  end
  puts "#{right} of #{labels.size} are right"
end
