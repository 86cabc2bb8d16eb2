"""The pipeline that every call goes through."""
