def drop_frames(error: BaseException | None) -> None:
    """Remove the tracebacks from an error that is kept, and from its causes.

    Frames tend to refer to the errors that passed through them, and then only the collector, which
    runs rarely, could free them and all that they hold.
    """
    left, seen = [error], set()
    while left:
        if (each := left.pop()) is not None and id(each) not in seen:
            seen.add(id(each))
            each.__traceback__ = None
            left += each.__cause__, each.__context__
            left += each.exceptions if isinstance(each, BaseExceptionGroup) else ()
