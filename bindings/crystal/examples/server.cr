# Serves a classifier on this machine until Ctrl-C: crystal run examples/server.cr -- MODEL [PORT]
# POST a JSON array of pixels to it.
require "http/server"
require "json"
require "../src/ferrule"

abort "usage: server MODEL [PORT]" unless ARGV.size.in?(1, 2)

Ferrule::InferenceSession.open(ARGV[0]) do |session|
  server = HTTP::Server.new do |context|
    pixels = Array(Float32).from_json(context.request.body || "")
    scores = session.run({session.inputs.first.name => pixels}).first_value.as(Ferrule::Tensor).to_a(Float32)
    context.response.content_type = "application/json"
    {digit: scores.index(scores.max), scores: scores}.to_json(context.response)
  rescue error : JSON::ParseException | Ferrule::Error
    context.response.respond_with_status(:bad_request, error.message.try(&.lines.first))
  end

  address = server.bind_tcp("127.0.0.1", ARGV[1]?.try(&.to_i) || 8080)
  Signal::INT.trap { server.close unless server.closed? }
  puts "Listening on http://#{address}"
  STDOUT.flush
  server.listen
end
puts "Stopped"
