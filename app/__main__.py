from mrfim.cli.main import run

run()
