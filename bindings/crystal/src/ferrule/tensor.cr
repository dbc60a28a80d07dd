module Ferrule
  # The element types that Crystal has, numbered as in ONNX.
  enum ElementType
    Float32 =  1
    UInt8   =  2
    Int8    =  3
    UInt16  =  4
    Int16   =  5
    Int32   =  6
    Int64   =  7
    String  =  8
    Bool    =  9
    Float64 = 11
    UInt32  = 12
    UInt64  = 13
  end

  # An output: its shape, and its elements in row-major order.
  struct Tensor
    alias Elements = Array(Float32) | Array(Float64) | Array(Int8) | Array(Int16) | Array(Int32) | Array(Int64) |
                     Array(UInt8) | Array(UInt16) | Array(UInt32) | Array(UInt64) | Array(Bool) | Array(String)

    getter shape : Array(Int64)
    getter elements : Elements

    def initialize(@shape : Array(Int64), @elements : Elements)
    end

    # The elements, which must be of that type.
    def to_a(type : T.class) : Array(T) forall T
      @elements.as?(Array(T)) || raise Error.new("the tensor holds an #{@elements.class}, not an Array(#{T})")
    end
  end

  record Map, keys : Tensor, values : Tensor

  # What a model can give: a tensor, a sequence, a map, or an optional that holds nothing.
  alias Value = Tensor | Array(Value) | Map | Nil

  # :nodoc:
  # Copies between Crystal's values and the library's.
  module Conversion
    extend self

    NUMBERS = %w[Float32 Float64 Int8 Int16 Int32 Int64 UInt8 UInt16 UInt32 UInt64]

    def read(value : LibFerrule::Value) : Value
      case LibFerrule.value_kind(value)
      in .none?     then nil
      in .tensor?   then read_tensor(value)
      in .map?      then Map.new(item(value, 0).as(Tensor), item(value, 1).as(Tensor))
      in .sequence? then Array(Value).new(LibFerrule.value_count(value).to_i) { |index| item(value, index) }
      end
    end

    def fill(tensor : LibFerrule::Value, elements : Indexable) : Nil
      data = LibFerrule.tensor_data(tensor)
      {% begin %}
        case type = element_type(tensor)
        {% for name in NUMBERS %}
          when ElementType::{{name.id}}
            elements.each_with_index { |element, i| data.as({{name.id}}*)[i] = number({{name.id}}, element) }
        {% end %}
        when ElementType::Bool
          elements.each_with_index { |element, i| data.as(Bool*)[i] = element.is_a?(Bool) ? element : refuse(element, type) }
        else
          elements.each_with_index do |element, i|
            text = element.is_a?(String) ? element : refuse(element, type)
            Error.check LibFerrule.tensor_set_string(tensor, i, text, text.bytesize)
          end
        end
      {% end %}
    end

    private def number(type : T.class, element) : T forall T
      {% if T < Int %}
        element.is_a?(Int) && T::MIN <= element <= T::MAX ? T.new(element) : refuse(element, T)
      {% else %}
        element.is_a?(Number) ? T.new!(element) : refuse(element, T)
      {% end %}
    end

    private def refuse(element, type) : NoReturn
      raise Error.new("#{element.inspect} is not a #{type}")
    end

    private def element_type(tensor : LibFerrule::Value) : ElementType
      number = LibFerrule.tensor_type(tensor)
      ElementType.from_value?(number) || raise Error.new("Crystal has no type for ONNX's type #{number}", :unsupported)
    end

    private def item(value : LibFerrule::Value, index : Int) : Value
      Error.check LibFerrule.value_item(value, index, out part)
      begin
        read(part)
      ensure
        LibFerrule.value_release(part)
      end
    end

    private def read_tensor(tensor : LibFerrule::Value) : Tensor
      shape = Slice.new(LibFerrule.tensor_shape(tensor), LibFerrule.tensor_rank(tensor)).to_a
      data, count = LibFerrule.tensor_data(tensor), LibFerrule.value_count(tensor).to_i
      {% begin %}
        case element_type(tensor)
        {% for name in NUMBERS + %w[Bool] %}
          when ElementType::{{name.id}} then Tensor.new(shape, Slice.new(data.as({{name.id}}*), count).to_a)
        {% end %}
        else Tensor.new(shape, Array.new(count) { |index| string_at(tensor, index) })
        end
      {% end %}
    end

    private def string_at(tensor : LibFerrule::Value, index : Int) : String
      Error.check LibFerrule.tensor_get_string(tensor, index, out text, out length)
      String.new(text, length)
    end
  end
end
