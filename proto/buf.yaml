version: v2
lint:
  use:
    - STANDARD
    - COMMENTS
breaking:
  use:
    - FILE
  # 0.1.0 had no go_package, so no Go code was generated from it.
  except:
    - FILE_SAME_GO_PACKAGE
