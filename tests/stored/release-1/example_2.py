import blendcheck

print(blendcheck.list_cases("indexed.exa*"))  # ['indexed.example']

run = blendcheck.run("mask.*", profile="quick", api="gles3", out="results")
print(run.conforms)  # True

stored = blendcheck.open_run("results")
print({result.status for result in stored.results()})  # {'Pass'}
for finding in stored.summary.findings:
    print(finding.summary, finding.examples[0].rerun)
