from spanner_sink.cli import main

main()
