# :nodoc:
# The part of ferrule.h that this shard uses.
@[Link("ferrule")]
lib LibFerrule
  type Error = Void*
  type Options = Void*
  type Session = Void*
  type Value = Void*

  alias Size = LibC::SizeT
  alias Text = LibC::Char*

  enum Kind
    None
    Tensor
    Sequence
    Map
  end

  enum Role
    Input
    Output
    OverridableInitializer
  end

  struct Spec
    name, type_name : Text
    kind, is_optional, type, key_type : Int32
    rank : Int64
    shape : Int64*
    axis_names : Text*
  end

  struct Metadata
    producer_name, producer_version, domain, description, graph_name, graph_description : Text
    version : Int64
    custom_count : Size
    custom_keys, custom_values : Text*
  end

  fun version = ferrule_version : Text

  fun error_code = ferrule_error_code(error : Error) : Int32
  fun error_message = ferrule_error_message(error : Error) : Text
  fun error_release = ferrule_error_release(error : Error)

  fun tensor_create = ferrule_tensor_create(type : Int32, shape : Int64*, rank : Size, tensor : Value*) : Error
  fun tensor_type = ferrule_tensor_type(tensor : Value) : Int32
  fun tensor_rank = ferrule_tensor_rank(tensor : Value) : Size
  fun tensor_shape = ferrule_tensor_shape(tensor : Value) : Int64*
  fun tensor_data = ferrule_tensor_data(tensor : Value) : Void*
  fun tensor_get_string = ferrule_tensor_get_string(tensor : Value, index : Size, text : Text*, length : Size*) : Error
  fun tensor_set_string = ferrule_tensor_set_string(tensor : Value, index : Size, text : Text, length : Size) : Error
  fun value_kind = ferrule_value_kind(value : Value) : Kind
  fun value_count = ferrule_value_count(value : Value) : Size
  fun value_item = ferrule_value_item(value : Value, index : Size, item : Value*) : Error
  fun value_release = ferrule_value_release(value : Value)

  fun options_create = ferrule_options_create(options : Options*) : Error
  fun options_set = ferrule_options_set(options : Options, key : Text, value : Text) : Error
  fun options_release = ferrule_options_release(options : Options)

  fun session_open = ferrule_session_open(path : Text, options : Options, session : Session*) : Error
  fun session_from_bytes = ferrule_session_from_bytes(bytes : Void*, size : Size, options : Options, session : Session*) : Error
  fun session_count = ferrule_session_count(session : Session, role : Role) : Size
  fun session_spec = ferrule_session_spec(session : Session, role : Role, index : Size) : Spec*
  fun session_metadata = ferrule_session_metadata(session : Session) : Metadata*
  fun session_run = ferrule_session_run(session : Session, input_names : Text*, inputs : Value*, input_count : Size,
                                        output_names : Text*, outputs : Value*, output_count : Size,
                                        cancellation : Void*) : Error
  fun session_release = ferrule_session_release(session : Session)
end
