module Ferrule
  # All that Ferrule raises. The session stays usable.
  class Error < Exception
    enum Code
      InvalidArgument = 1
      InvalidModel
      Unsupported
      File
      OutOfMemory
      Cancelled
      Internal
    end

    getter code : Code

    def initialize(message : String, @code : Code = :invalid_argument)
      super(message)
    end

    # :nodoc:
    def self.check(error : LibFerrule::Error) : Nil
      return if error.null?
      exception = new(String.new(LibFerrule.error_message(error)), Code.new(LibFerrule.error_code(error)))
      LibFerrule.error_release(error)
      raise exception
    end
  end
end
