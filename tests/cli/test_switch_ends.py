"""`switch=NAME` as one end of a search, on stand-in wheels."""

OPTIONS = ("--torch", "2.5.1", "--backend", "local", "--device", "cpu", "--confidence", "0.5", "--json")


def test_one_environment_is_compared_with_itself_under_a_switch(bisect, scenario):
    script = scenario("print(0.75 if torch.backends.cudnn.enabled else 0.25)")
    answer = bisect("run", script, "--compare", "--good", "switch=cudnn-off", *OPTIONS).json
    assert (answer["status"], answer["workarounds"]) == ("found", ["cudnn-off"])
    assert (answer["last_good"]["switch"], answer["first_bad"]["torch"]) == ("cudnn-off", "2.5.1")
    assert answer["cost"]["environments"] == 1


def test_ends_with_a_switch_may_differ_in_nothing_else(bisect, scenario):
    script = scenario("pass")
    two_releases = bisect("run", script, "--good", "2.4.1,switch=cudnn-off", "--bad", "2.5.1", *OPTIONS[2:]).json
    assert "must differ in nothing else" in two_releases["error"]
    assert "Did you mean cudnn-off" in bisect("run", script, "--good", "switch=cudn-off", *OPTIONS).json["error"]


def test_a_shell_sets_the_switch_of_its_spec(bisect):
    command = ("python", "-c", "import torch; print(torch.backends.cudnn.enabled)")
    assert bisect("shell", "2.5.1,switch=cudnn-off", "--backend", "local", "--", *command).stdout == "False\n"
