from cl_runner.cli.runner import main

if __name__ == "__main__":
    main()
